package telemetry_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/telemetry"
)

type object = map[string]any

func promtool(t *testing.T, args ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), testenv.Program(t, "promtool"), args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// asFile stores v as JSON, which is also YAML.
func asFile(t *testing.T, v object) string {
	data, err := json.Marshal(v)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "input.yml")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// exported returns an observer, and a function that gives the value of each series as Prometheus would scrape it.
func exported(t *testing.T) (*telemetry.Observer, func() map[string]string) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
	require.NoError(t, err)
	observer, err := telemetry.New(telemetry.Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))})
	require.NoError(t, err)
	return observer, func() map[string]string {
		page, values := httptest.NewRecorder(), map[string]string{}
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest("GET", "/metrics", nil))
		for line := range strings.Lines(page.Body.String()) {
			if fields := strings.Fields(line); fields[0] != "#" {
				values[fields[0]] = fields[1]
			}
		}
		return values
	}
}

func TestTheAlertsPassPrometheusOwnChecks(t *testing.T) {
	promtool(t, "check", "rules", "--lint-fatal", "alerts.yml")
	promtool(t, "test", "rules", "testdata/alerts_test.yml")
}

func TestTheDashboardsQueriesAreValid(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	data, err := os.ReadFile("dashboard.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &dashboard))
	var rules []object
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, object{"record": fmt.Sprint("query", len(rules)), "expr": strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")})
		}
	}
	require.NotEmpty(t, rules)
	promtool(t, "check", "rules", asFile(t, object{"groups": []object{{"name": "dashboard", "rules": rules}}}))
}

func TestAlertsAndDashboardNameOnlyWhatIsExported(t *testing.T) {
	observer, scrape := exported(t)
	for kind := range observe.Kind(64) {
		observer.Observe(observe.Event{Kind: kind, Consumer: "billing", Outcome: observe.Duplicate, KeyOrigin: observe.KeyPosition, Count: 1})
	}
	_, end := observer.StartAttempt(t.Context(), observe.Attempt{Consumer: "billing"})
	end(nil)
	names := regexp.MustCompile(`\bsemel_\w+`)
	known := names.FindAllString(fmt.Sprint(scrape()), -1)
	for _, file := range []string{"alerts.yml", "dashboard.json"} {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.Subset(t, known, names.FindAllString(string(text), -1), file)
	}
}

func TestOneStuckAccountAmongAThousandFiresAnAlertAndIsNamed(t *testing.T) {
	for stuck, firing := range map[string][]object{
		"none":     {},
		"acct-417": {{"labels": `{alertname="SemelMessageStuck"}`, "value": 1}, {"labels": `{alertname="SemelDeadLetters"}`, "value": 1}},
	} {
		var history map[string][]string
		synctest.Test(t, func(t *testing.T) { history = runAccounts(t, stuck) })
		var input []object
		for series, values := range history {
			input = append(input, object{"series": series, "values": strings.Repeat("_ ", scrapes-len(values)) + strings.Join(values, " ")})
		}
		rules, err := filepath.Abs("alerts.yml")
		require.NoError(t, err)
		promtool(t, "test", "rules", asFile(t, object{"rule_files": []string{rules}, "evaluation_interval": "30s", "tests": []object{{
			"interval": "30s", "input_series": input,
			"promql_expr_test": []object{{"expr": `count by (alertname) (ALERTS{alertstate="firing"})`, "eval_time": "4m", "exp_samples": firing}},
		}}}))
	}
}

const scrapes = 9

// runAccounts gives each of 1,000 accounts a payment between one scrape and the next, with the
// default attempts and waits. It returns what the scrapes saw of each series.
func runAccounts(t *testing.T, stuck string) map[string][]string {
	observer, scrape := exported(t)
	keys, broker := storeWith(t, observer), membroker.New()
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	// With jitter, a letter could fall between the last report and the checks below.
	config := consumer.Config{Name: "billing", Retry: retry.Policy{NoJitter: true}}
	go func() {
		ended <- consumer.Run(ctx, config, broker, consumer.Lease(keys, func(_ context.Context, m *consumer.Message) error {
			if string(m.RecordKey) == stuck {
				return errors.New("the account is locked")
			}
			return nil
		}))
	}()

	history := map[string][]string{}
	for round := range scrapes {
		for account := range 1000 {
			key := consumer.HeaderField{Name: "Idempotency-Key", Value: fmt.Sprintf("pay-%d-%d", account, round)}
			broker.Publish(consumer.Message{Headers: consumer.Headers{key}, RecordKey: fmt.Append(nil, "acct-", account)})
			time.Sleep(30 * time.Millisecond)
		}
		for series, value := range scrape() {
			history[series] = append(history[series], value)
		}
	}

	time.Sleep(3 * time.Second) // The last report may have caught a healthy message on its way.
	activities, err := (&ops.System{Store: keys}).Activities(ctx, "billing")
	require.NoError(t, err)
	if stuck != "none" && assert.Len(t, activities[0].Failing, 1) {
		failing := activities[0].Failing[0]
		assert.Equal(t, []string{stuck, "the account is locked"}, []string{failing.Lane, failing.Error})
		assert.Equal(t, "1", scrape()[`semel_lanes_retrying{semel_consumer="billing"}`])
		assert.Equal(t, fmt.Sprint(broker.Pending()), scrape()[`semel_lag{semel_consumer="billing"}`])
	}
	stop()
	require.NoError(t, <-ended)
	assert.Equal(t, "0", scrape()[`semel_lag{semel_consumer="billing"}`], "a run that has ended takes its share back")
	return history
}

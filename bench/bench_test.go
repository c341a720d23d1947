package main

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard)
	os.Exit(m.Run())
}

func output(t *testing.T, o options) string {
	t.Helper()
	o.runs = 1
	var out bytes.Buffer
	require.NoError(t, run(t.Context(), o, &out))
	return out.String()
}

// requireLines checks for one line of JSON for each case, with both sides' figures.
func requireLines(t *testing.T, out string, names ...string) {
	t.Helper()
	lines := strings.Split(strings.TrimSuffix(out, "\n"), "\n")
	require.Len(t, lines, len(names))
	for i, line := range lines {
		var r struct {
			Case                   string
			Semel, Baseline, Ratio float64
		}
		require.NoError(t, json.Unmarshal([]byte(line), &r))
		assert.Equal(t, names[i], r.Case)
		require.Positive(t, r.Semel)
		require.Positive(t, r.Baseline)
		assert.InDelta(t, r.Semel/r.Baseline, r.Ratio, 0.002)
	}
}

func TestSavedResultsGiveTablesAndAChart(t *testing.T) {
	out := output(t, options{cases: "watermill-memory, watermill-memory-router", messages: 500, json: true})
	requireLines(t, out, "watermill-memory", "watermill-memory-router")

	saved, chart := filepath.Join(t.TempDir(), "results.jsonl"), filepath.Join(t.TempDir(), "chart.svg")
	require.NoError(t, os.WriteFile(saved, []byte(out), 0o600))
	tables := output(t, options{from: saved, markdown: true, chart: chart})
	assert.Contains(t, tables, "| `watermill-memory` |")
	assert.Contains(t, tables, "| `watermill-memory-router` |")
	assert.Contains(t, output(t, options{from: saved}), "### Interfaces")
	drawing, err := os.ReadFile(chart)
	require.NoError(t, err)
	assert.Contains(t, string(drawing), ">watermill-memory<")
	var first result
	require.NoError(t, json.NewDecoder(strings.NewReader(out)).Decode(&first))
	assert.Contains(t, string(drawing), ">"+times(first.Ratio)+"<")
}

func TestBothSidesDrainABacklogOnRealServers(t *testing.T) {
	testenv.RequireServers(t)
	t.Setenv(envNATS, testenv.NATS(t))
	requireLines(t, output(t, options{cases: "one-lane", messages: 50, json: true}), "one-lane")

	lab := newLab(options{})
	defer func() { require.NoError(t, lab.close()) }()
	s := setup{workload: workload{messages: 200, duplicates: 20}, route: viaKafka, mode: inTxBatch, tuning: tuning{workers: 4}}.withDefaults()
	sides := []side{{s, semel}, s.baseline()}
	s.route, s.partitions, s.batch = viaJetStream, 0, 16
	for _, s.inbox = range []inbox{batched, tuned} {
		sides = append(sides, s.baseline())
	}
	s.mode, s.job, s.storedKeys = inSharedTx, updatesAccount, 100
	s.inbox = batched
	sides = append(sides, side{s, semel}, s.baseline())
	for _, side := range sides {
		figures, err := lab.run(t.Context(), side, "")
		require.NoError(t, err)
		assert.Positive(t, figures[perSecond])
	}
}

func TestAWrongResultIsCaught(t *testing.T) {
	s := side{setup{workload: workload{messages: 3, lanes: 1}}.withDefaults(), semel}
	for want, handled := range map[string][]int{
		"payment 1 had its effect 0 times": {0, 2},
		"payment 2 had its effect 2 times": {0, 1, 2, 2},
		"out of order":                     {0, 2, 1},
	} {
		h := newHandler(newPlan(s.workload))
		for _, n := range handled {
			require.NoError(t, h.count(keyOf(n)))
		}
		assert.ErrorContains(t, h.verify(s), want)
	}
}

func TestALedgerWithADoubledRowIsCaught(t *testing.T) {
	db, err := byhand.OpenSQL(t.Context(), "sqlite", filepath.Join(t.TempDir(), "ledger.db"), 1)
	require.NoError(t, err)
	defer db.Close()
	_, err = db.Exec(t.Context(), createLedger+`; insert into ledger values ('a', 1, 'r1'), ('a', 1, 'r1')`)
	require.NoError(t, err)
	assert.ErrorContains(t, verifyLedger(t.Context(), db, 2), "2 rows for 1 payments")
}

func TestTheSweepGoesTwoStepsPastTheBest(t *testing.T) {
	for _, best := range []int{1, 8, 64, 512, maxWorkers} {
		found, rates, err := climb(64, maxWorkers, func(workers int) (float64, error) {
			return 1000 - 50*math.Abs(math.Log2(float64(workers)/float64(best))), nil
		})
		require.NoError(t, err)
		assert.Equal(t, best, found)
		assert.Contains(t, rates, max(1, best/4))
		assert.Contains(t, rates, min(maxWorkers, best*4))
	}
}

func TestOneLuckyRunDoesNotDecideTheSweep(t *testing.T) {
	luck := map[int]float64{256: 220}
	found, _, err := climb(64, maxWorkers, func(workers int) (float64, error) {
		defer delete(luck, workers)
		return 1000 - 50*math.Abs(math.Log2(float64(workers)/16)) + luck[workers], nil
	})
	require.NoError(t, err)
	assert.Equal(t, 16, found)
}

func TestBodiesAreJSONOfTheStatedSize(t *testing.T) {
	for _, size := range []int{100, 250, 10_000} {
		p := newPlan(workload{messages: 100_000, lanes: 1000, bodySize: size})
		for _, n := range []int{0, 99_999} {
			body := p.body(n, keyOf(n))
			assert.Len(t, body, size)
			var decoded payment
			require.NoError(t, json.Unmarshal(body, &decoded))
			assert.Equal(t, payment{p.account(n), decoded.Cents, keyOf(n)}, decoded)
		}
	}
}

func TestKeysAreRandomUUIDsThatNameTheirPayment(t *testing.T) {
	for _, n := range []int{0, 1, 199_999} {
		for series := range 2 {
			key := (&plan{workload: workload{series: series}}).key(n)
			assert.Equal(t, uuid.Version(4), uuid.MustParse(key).Version())
			assert.Equal(t, series == 0, key == keyOf(n))
			payment, err := paymentOf(key)
			require.NoError(t, err)
			assert.Equal(t, n, payment)
		}
	}
}

func TestAnUnknownCaseIsRefusedByName(t *testing.T) {
	_, err := selectCases("one-lane,no-lane")
	assert.ErrorContains(t, err, `"no-lane"`)
}

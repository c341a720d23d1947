package open

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/kafka"
)

func kafkaConfigOf(t *testing.T, url string) (kafka.Config, error) {
	a, err := parse(url)
	require.NoError(t, err)
	return kafkaConfig(a, BrokerOptions{})
}

func TestKafkaURLSetsWhatTheConfigHas(t *testing.T) {
	config, err := kafkaConfigOf(t, `kafka://a?topic_pattern=pay\..+&client_id=c&instance_id=i&server_assignment&rack=r&start=2026-01-31T00:00:00Z`)
	require.NoError(t, err)
	assert.Equal(t, kafka.Config{
		Brokers: []string{"a:9092"}, TopicPattern: `pay\..+`, ClientID: "c", InstanceID: "i", ServerAssignment: true, Rack: "r",
		Start: kafka.At(time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC)),
	}, config)

	t.Setenv("AWS_ACCESS_KEY_ID", "")
	for settings, want := range map[string]string{
		"start=yesterday": "use earliest, latest or a time", "sasl=oauthbearer": "needs one token", "token_file=t": "unknown setting",
		"sasl=oauthbearer&token_file=t&oauth_extensions=x": "NAME:VALUE", "sasl=aws-msk-iam": "AWS_ACCESS_KEY_ID",
	} {
		_, err := kafkaConfigOf(t, "kafka://a?"+settings)
		assert.ErrorContains(t, err, want)
	}
}

func TestKafkaURLLogsInWithATokenOrAnAccessKey(t *testing.T) {
	// Making the first message of a login takes no connection.
	firstMessage := func(url string) string {
		config, err := kafkaConfigOf(t, url)
		require.NoError(t, err)
		_, message, err := config.Login.Authenticate(t.Context(), "b-1.made-up.kafka.eu-west-1.amazonaws.com:9098")
		require.NoError(t, err)
		return string(message)
	}
	file := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(file, []byte("from-the-file\n"), 0o600))
	assert.Contains(t, firstMessage("kafka://:made-up@a?sasl=OAUTHBEARER"), "auth=Bearer made-up\x01")
	assert.Contains(t, firstMessage("kafka://a?sasl=oauthbearer&oauth_extensions=pool:p1&token_file="+file), "auth=Bearer from-the-file\x01pool=p1\x01")

	t.Setenv("AWS_ACCESS_KEY_ID", "AKIDFROMENV")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "made-up")
	t.Setenv("AWS_SESSION_TOKEN", "made-up-session")
	assert.Regexp(t, "AKIDFROMENV.*made-up-session", firstMessage("kafka://a?sasl=aws-msk-iam"))
	assert.Contains(t, firstMessage("kafka://AKIDFROMURL:made-up@a?sasl=aws-msk-iam"), "AKIDFROMURL")
}

package kafka_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	kgosasl "github.com/twmb/franz-go/pkg/sasl"
	kplain "github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

// refusal returns why the source won't open, and wants Check to agree.
func (c *cluster) refusal() error {
	c.t.Helper()
	_, err := c.source().Open(c.t.Context(), c.subscription())
	require.Error(c.t, err)
	require.Error(c.t, c.check())
	return err
}

func (c *cluster) check() (err error) {
	for _, finding := range c.source().Check(c.t.Context(), c.subscription()) {
		err = errors.Join(err, finding.Err)
	}
	return err
}

func (c *cluster) topicExists(topic string) bool {
	topics, err := c.admin.ListTopics(c.t.Context())
	require.NoError(c.t, err)
	return topics.Has(topic)
}

func TestMissingTopicIsNamedAndNothingIsCreated(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t, kfake.AllowAutoTopicCreation()).create(1)
	c.config.Topics = append(c.config.Topics, "paymnets")
	require.ErrorContains(t, c.refusal(), `topic "paymnets" doesn't exist`)
	assert.False(t, c.topicExists("paymnets"))
	assert.False(t, c.topicExists(kafka.DeadLetterTopic(c.name)))
}

func TestCheckAndDeadLettersCreateNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		require.NoError(t, c.create(1).check())
		c.config.Topics = nil
		require.NoError(t, c.check())
		_, err := c.source().DeadLetters(t.Context(), c.name)
		require.ErrorIs(t, err, letter.ErrNotSetUp)
		assert.False(t, c.topicExists(kafka.DeadLetterTopic(c.name)))
		assert.False(t, c.topicExists(kafka.ReplayTopic(c.name)))
	})
}

func TestOwnTopicsAreReplicatedAndForgetNothing(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	c.start()
	dead, replay := c.fake.TopicInfo(kafka.DeadLetterTopic(c.name)), c.fake.TopicInfo(kafka.ReplayTopic(c.name))
	assert.Equal(t, []int{3, 3}, []int{dead.NumReplicas, replay.NumReplicas})
	assert.Equal(t, "compact", *dead.Configs["cleanup.policy"])
	assert.Equal(t, "2", *dead.Configs["min.insync.replicas"])
	assert.Equal(t, "-1", *replay.Configs["retention.ms"])
}

func TestOwnTopicThatWouldExpireIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1)
		for _, test := range []struct {
			topic    func(string) string
			settings []string
			want     string
		}{
			{kafka.DeadLetterTopic, nil, "would delete dead letters"},
			{kafka.DeadLetterTopic, []string{"cleanup.policy", "compact,delete", "retention.ms", "-1", "retention.bytes", "9999999"}, "retention.bytes=9999999"},
			{kafka.ReplayTopic, nil, "would delete replays"},
		} {
			c.name = testenv.Name(t)
			c.createTopic(test.topic(c.name), 1, test.settings...)
			err := c.refusal()
			require.ErrorContains(t, err, test.want)
			require.ErrorContains(t, err, "--alter --topic "+test.topic(c.name))
		}
	})
}

func TestRefusedPermissionsAreNamed(t *testing.T) {
	t.Parallel()
	deny := func(key kmsg.Key, err *kerr.Error) *cluster {
		c := fakeCluster(t).create(1)
		c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: err, Count: -1})
		return c
	}
	c := deny(kmsg.CreateTopics, kerr.TopicAuthorizationFailed)
	require.ErrorContains(t, c.refusal(), "--create --topic "+c.name+".semel.dead --partitions 1 --replication-factor 3 --config cleanup.policy=compact")

	c = deny(kmsg.FindCoordinator, kerr.GroupAuthorizationFailed)
	require.ErrorContains(t, c.refusal(), `use group "`+c.name)

	c = deny(kmsg.Fetch, kerr.TopicAuthorizationFailed)
	require.ErrorContains(t, c.start(withoutLetters).wait(), c.topic+"/0: TOPIC_AUTHORIZATION_FAILED")

	c = deny(kmsg.DescribeConfigs, kerr.TopicAuthorizationFailed)
	c.start().stop()
	info := c.start().Info()
	assert.Equal(t, store.Forever, info.Horizon)
	assert.Contains(t, info.HorizonReason, "can't be read")
}

func TestHorizonFollowsTheLongestRetention(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	c := realCluster(t).create(1, "retention.ms", "1000", "segment.ms", "60000")
	for _, test := range []struct {
		settings []string
		want     time.Duration
	}{
		{nil, 14*day + 2*time.Hour},
		{[]string{"retention.ms", "2592000000", "segment.ms", "86400000"}, 31*day + 2*time.Hour},
		{[]string{"retention.ms", "-1"}, store.Forever},
		{[]string{"retention.ms", "9223372036854775807"}, store.Forever},
		{[]string{"cleanup.policy", "compact"}, store.Forever},
		{[]string{"cleanup.policy", "compact,delete"}, store.Forever},
		{[]string{"message.timestamp.after.max.ms", "864000000"}, 24*day + time.Hour},
		{[]string{"message.timestamp.after.max.ms", "9223372036854775807"}, store.Forever},
		{[]string{"message.timestamp.after.max.ms", "9223372036854775807", "message.timestamp.type", "LogAppendTime"}, 14*day + time.Hour},
	} {
		other := testenv.Name(t)
		c.createTopic(other, 1, test.settings...)
		c.config.Topics = []string{c.topic, other}
		feed, err := c.source().Open(t.Context(), c.subscription())
		require.NoError(t, err)
		assert.Equal(t, test.want, feed.Info().Horizon, test.settings)
		assert.Contains(t, feed.Info().HorizonReason, other)
		require.NoError(t, feed.Close())
	}
}

func TestEachSASLMechanismLogsInOrIsRefusedAtStart(t *testing.T) {
	t.Parallel()
	c := realCluster(t).create(1)
	c.send("a")
	brokers, user, password := testenv.KafkaSASL(t)
	c.config.Brokers = brokers
	require.ErrorContains(t, c.refusal(), "SASL")

	mechanisms := func(password string) []sasl.Mechanism {
		sha256, err := scram.Mechanism(scram.SHA256, user, password)
		require.NoError(t, err)
		sha512, err := scram.Mechanism(scram.SHA512, user, password)
		require.NoError(t, err)
		return []sasl.Mechanism{plain.Mechanism{Username: user, Password: password}, sha256, sha512}
	}
	for _, c.config.SASL = range mechanisms("hunter2") {
		err := c.refusal()
		require.ErrorContains(t, err, "(check the credentials)")
		require.ErrorContains(t, err, "Authentication failed", "the broker's words")
		assert.NotContains(t, err.Error(), "hunter2")
	}
	for _, c.config.SASL = range mechanisms(password) {
		in := c.start()
		in.expect("a")
		in.stop()
	}
}

// closingLogin ends for good when it is closed, as franz-go's Kerberos does.
type closingLogin struct {
	kgosasl.Mechanism
	closed *atomic.Bool
}

func (l closingLogin) Close() { l.closed.Store(true) }

func TestLoginOutlivesTheClientsThatUseIt(t *testing.T) {
	t.Parallel()
	c := realCluster(t).create(1)
	brokers, user, password := testenv.KafkaSASL(t)
	login := closingLogin{kplain.Auth{User: user, Pass: password}.AsMechanism(), new(atomic.Bool)}
	c.config.Brokers, c.config.Login = brokers, login
	require.NoError(t, c.check())
	assert.False(t, login.closed.Load())
}

func loopbackTLS() (server, client *tls.Config) {
	web := httptest.NewTLSServer(http.NotFoundHandler()) // for its certificate
	web.Close()
	client = &tls.Config{RootCAs: x509.NewCertPool()}
	client.RootCAs.AddCert(web.Certificate())
	return &tls.Config{Certificates: web.TLS.Certificates}, client
}

func TestUntrustedCertificateIsRefusedAtTheFirstTry(t *testing.T) {
	t.Parallel()
	server, _ := loopbackTLS()
	c := fakeCluster(t, kfake.TLS(server), kfake.NumBrokers(1))
	c.config.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	line := c.tap()
	_, opening := c.source().Open(t.Context(), c.subscription())
	_, listing := c.source().DeadLetters(t.Context(), c.name)
	calls := []error{opening, listing, c.check()}
	for _, err := range calls {
		require.ErrorAs(t, err, new(x509.UnknownAuthorityError))
	}
	assert.EqualValues(t, len(calls), line.dials.Load())
}

func TestClientCertificateThatIsRefusedLaterEndsTheRun(t *testing.T) {
	t.Parallel()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			t.Parallel()
			var revoked atomic.Bool
			server, client := loopbackTLS()
			server.MaxVersion, server.ClientAuth, client.Certificates = version, tls.RequireAnyClientCert, server.Certificates
			server.VerifyConnection = func(tls.ConnectionState) error {
				if revoked.Load() {
					return errors.New("revoked")
				}
				return nil
			}
			c := fakeCluster(t, kfake.TLS(server))
			require.NoError(t, c.fake.CreateTopic(c.topic, 1, nil))
			c.client, c.config.TLS = c.producer(kgo.DialTLSConfig(client)), client
			c.send("a")
			line := c.tap()
			in := c.start()
			in.expect("a")

			revoked.Store(true)
			line.expire()
			err := in.wait()
			require.ErrorContains(t, err, "bad certificate")
			require.ErrorContains(t, err, "Config.TLS")
		})
	}
}

func TestTLSAndSASLCoverEveryConnection(t *testing.T) {
	t.Parallel()
	server, trusting := loopbackTLS()
	c := fakeCluster(t, kfake.TLS(server),
		kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "password"))
	require.NoError(t, c.fake.CreateTopic(c.topic, 1, nil))
	c.client = c.producer(kgo.DialTLSConfig(trusting), kgo.SASL(kplain.Auth{User: "user", Pass: "password"}.AsMechanism()))
	c.send("a")

	c.config.SASL = plain.Mechanism{Username: "user", Password: "password"}
	require.ErrorContains(t, c.refusal(), "TLS")
	c.config.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	require.ErrorContains(t, c.refusal(), "certificate")

	c.config.TLS = trusting
	in := c.start()
	in.finish("a")
	require.NoError(t, in.Put(t.Context(), c.letter(1, 10)))
	letters := c.deadLetters()
	require.NoError(t, letters.Replay(t.Context(), c.list(letters)))
	assert.Equal(t, 1, in.next().Replays)
	in.stop()
	assert.Empty(t, in.log.String())
}

func TestAnotherKindOfServerIsRefused(t *testing.T) {
	t.Parallel()
	web := httptest.NewUnstartedServer(http.NotFoundHandler())
	web.Config.ReadTimeout = 50 * time.Millisecond
	web.Start()
	defer web.Close()
	c := connect(t, []string{web.Listener.Addr().String()})
	require.ErrorContains(t, c.refusal(), web.Listener.Addr().String())
}

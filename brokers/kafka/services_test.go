package kafka_test

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	kplain "github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/semel-go/semel/brokers/kafka"
)

// The tests in this file give kfake the habits of older brokers and managed services.

// intercept answers a kind of request at every broker, whenever with returns a response.
func (c *cluster) intercept(key kmsg.Key, with func(kmsg.Request) kmsg.Response) {
	c.fake.ControlKey(int16(key), func(req kmsg.Request) (kmsg.Response, error, bool) {
		c.fake.KeepControl()
		res := with(req)
		return res, nil, res != nil
	})
}

func TestRemoteReadThatNeedsTheFetchsWaitIsGivenIt(t *testing.T) {
	t.Parallel()
	const count, remoteRead = 3000, 900
	c := fakeCluster(t, kfake.NumBrokers(1), kfake.MaxVersions(kversion.V3_7_0())).create(1)
	c.send(numbers(0, count)...)
	c.intercept(kmsg.Fetch, func(req kmsg.Request) kmsg.Response {
		if req.(*kmsg.FetchRequest).MaxWaitMillis > remoteRead {
			return nil
		}
		return fetchAnswer(req, func(p *kmsg.FetchResponseTopicPartition) { p.HighWatermark, p.LastStableOffset = count, count })
	})
	c.start(withoutLetters).finish(numbers(0, count)...)
}

func TestPartitionThatGetsNoneOfItsRecordsIsAnOutage(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	c.send("a", "b")
	var mended atomic.Bool
	c.intercept(kmsg.Fetch, func(req kmsg.Request) kmsg.Response {
		if mended.Load() {
			return nil
		}
		return fetchAnswer(req, func(*kmsg.FetchResponseTopicPartition) {})
	})
	in := c.start(withoutLetters)
	require.ErrorContains(t, in.awaitOutage("fetch"), "sends none of the 2 records")
	mended.Store(true)
	in.finish("a", "b")
	assert.NoError(t, in.outage("fetch"))
}

func TestBrokerThatListsNoTopicsAfterItsStartCausesAPause(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t, kfake.NumBrokers(1), kfake.MaxVersions(kversion.V2_4_0())).create(1)
	c.send("a")
	in := c.start()
	in.finish("a")
	c.awaitCommit(1)

	fault := c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata, kmsg.Fetch}, Err: kerr.UnknownTopicOrPartition, Count: -1})
	require.ErrorContains(t, in.awaitOutage("group"), "doesn't exist")
	time.Sleep(4 * time.Second)
	fault.Remove()
	c.client = c.producer()
	c.send("b")
	in.finish("b")
	assert.NoError(t, in.outage("group"))
	assert.Zero(t, in.lost.Load())
}

// refuseLogins returns a cluster that refuses as many logins as the counter says, with those words.
func refuseLogins(t *testing.T, words string) (*cluster, *atomic.Int32) {
	c, refusals := fakeCluster(t, kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "password")), new(atomic.Int32)
	require.NoError(t, c.fake.CreateTopic(c.topic, 1, nil))
	c.client = c.producer(kgo.SASL(kplain.Auth{User: "user", Pass: "password"}.AsMechanism()))
	c.send("a")
	c.config.SASL = plain.Mechanism{Username: "user", Password: "password"}
	c.intercept(kmsg.SASLAuthenticate, func(req kmsg.Request) kmsg.Response {
		if refusals.Add(-1) < 0 {
			return nil
		}
		res := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		res.ErrorCode, res.ErrorMessage = kerr.SaslAuthenticationFailed.Code, &words
		return res
	})
	return c, refusals
}

func TestThrottledLoginIsTriedAgainAndQuoted(t *testing.T) {
	t.Parallel()
	c, refusals := refuseLogins(t, "[4f1c]: Too many connects")
	line := c.tap()
	refusals.Store(3)
	in := c.start(lease(time.Millisecond))
	in.finish("a")

	refusals.Store(1 << 30)
	line.expire()
	var err error
	eventually(t, "it is reported", func() bool { err = cmp.Or(in.outage("fetch"), in.outage("group")); return err != nil })
	require.ErrorContains(t, err, "Too many connects")
	assert.NotContains(t, err.Error(), "check the credentials")
	refusals.Store(0)
	c.send("b")
	for d := in.next(); string(d.Body) != "b"; d = in.next() {
		d.ack()
	}
}

func TestCredentialsThatStayRefusedEndTheRun(t *testing.T) {
	t.Parallel()
	c, refusals := refuseLogins(t, "Invalid username or password")
	line := c.tap()
	in := c.start(lease(time.Second))
	in.finish("a")
	refusals.Store(1 << 30)
	line.expire()
	err := in.wait()
	require.ErrorContains(t, err, "check the credentials")
	require.ErrorContains(t, err, "Invalid username or password")
}

// acceptLogins has the cluster accept any mechanism, and returns what the clients sent.
func (c *cluster) acceptLogins(reply string) <-chan string {
	sent := make(chan string, 1000)
	c.intercept(kmsg.SASLHandshake, func(req kmsg.Request) kmsg.Response { return req.ResponseKind() })
	c.intercept(kmsg.SASLAuthenticate, func(req kmsg.Request) kmsg.Response {
		sent <- string(req.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes)
		res := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		res.SASLAuthBytes = []byte(reply)
		return res
	})
	return sent
}

func TestOAuthBearerAsksForATokenForEachConnection(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	c.send("a")
	sent := c.acceptLogins("")
	var tokens atomic.Int32
	c.config.Login = oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		tokens.Add(1)
		return oauth.Auth{Token: "made-up"}, nil
	})
	c.start().finish("a")
	assert.Contains(t, receive(t, sent), "auth=Bearer made-up")
	assert.Greater(t, tokens.Load(), int32(1))
}

func TestMSKIAMSignsForTheBrokersHost(t *testing.T) {
	t.Parallel()
	const host = "b-1.made-up.kafka.eu-west-1.amazonaws.com"
	c := fakeCluster(t, kfake.NumBrokers(1)).create(1)
	sent := c.acceptLogins("{}")
	c.config.Login = aws.Auth{AccessKey: "AKIDMADEUP", SecretKey: "made-up"}.AsManagedStreamingIAMMechanism()
	loopback := c.config.Brokers[0]
	c.config.Brokers = []string{host + ":9098"}
	c.config.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) { // whatever the name
		return new(net.Dialer).DialContext(ctx, network, loopback)
	}
	require.NoError(t, c.source().Check(t.Context(), c.subscription())[0].Err)

	var signed map[string]string
	require.NoError(t, json.Unmarshal([]byte(receive(t, sent)), &signed))
	assert.Equal(t, host, signed["host"])
	assert.Regexp(t, `^AKIDMADEUP/\d+/eu-west-1/kafka-cluster/`, signed["x-amz-credential"])
	assert.NotEmpty(t, signed["x-amz-signature"])
}

func TestBrokerWithOldVersionsAndFewRequestsWorks(t *testing.T) {
	t.Parallel()
	for name, fetch := range map[string]int16{"old fetches": 6, "new fetches without topic IDs": 16} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			versions := kversion.V1_0_0() // Metadata 5
			versions.SetMaxKeyVersion(int16(kmsg.Fetch), fetch)
			versions.SetMaxKeyVersion(int16(kmsg.DeleteRecords), -1)
			versions.SetMaxKeyVersion(int16(kmsg.OffsetForLeaderEpoch), -1)
			c := fakeCluster(t, kfake.MaxVersions(versions)).create(1)
			c.send("a")
			require.NoError(t, c.check())
			in := c.start()
			in.finish("a")
			c.elect()
			c.send("b")
			in.finish("b")
			c.awaitCommit(2)

			c.replayOne(in)
			eventually(t, "it says what stays", func() bool { return strings.Contains(in.log.String(), "settled replays stay") })
			in.stop()
		})
	}
}

// replayOne takes a letter through the dead-letter topic and back.
func (c *cluster) replayOne(in *instance) {
	l := c.letter(1, 10)
	require.NoError(c.t, in.Put(c.t.Context(), l))
	letters := c.deadLetters()
	require.NoError(c.t, letters.Replay(c.t.Context(), c.list(letters)))
	in.finish(string(l.Message.Body))
	assert.Empty(c.t, c.list(letters))
}

func TestBatchAboveTheHighWatermarkThatCameWithItIsSound(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t, kfake.SleepOutOfOrder()).create(1)
	c.serve(1, func(offset int64) []byte {
		return map[int64][]byte{0: slices.Concat(rawBatch(0, 1, "a", "b"), rawBatch(2, 2, "c"))}[offset]
	})
	in := c.start(withoutLetters)
	in.finish("a", "b", "c")
	c.awaitCommit(3)
}

func TestMessagesFromBeforeKafka011AreRead(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t, kfake.SleepOutOfOrder()).create(1)
	m := kmsg.MessageV1{Magic: 1, Value: []byte("old")}
	m.MessageSize = int32(len(m.AppendTo(nil)) - 12)
	old := m.AppendTo(nil)
	binary.BigEndian.PutUint32(old[12:], crc32.ChecksumIEEE(old[16:]))
	c.serve(2, func(offset int64) []byte { return slices.Concat([][]byte{old, rawBatch(1, 1, "new")}[offset:]...) })
	c.start(withoutLetters).finish("old", "new")
}

// forbid has the cluster refuse to create a topic with a setting that starts so.
func (c *cluster) forbid(settings ...string) *cluster {
	c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.PolicyViolation, Count: -1, When: func(req kmsg.Request) bool {
		return slices.ContainsFunc(req.(*kmsg.CreateTopicsRequest).Topics[0].Configs, func(config kmsg.CreateTopicsRequestTopicConfig) bool {
			return slices.Contains(settings, config.Name+"="+*config.Value)
		})
	}})
	return c
}

func TestOwnTopicsAreMadeWithWhatTheServiceAllows(t *testing.T) {
	t.Parallel()
	for _, forbidden := range [][]string{
		{"min.insync.replicas=2"}, {"cleanup.policy=compact"}, {"min.insync.replicas=2", "cleanup.policy=compact", "retention.bytes=-1"},
	} {
		t.Run(strings.Join(forbidden, " "), func(t *testing.T) {
			t.Parallel()
			c := fakeCluster(t).create(1).forbid(forbidden...)
			c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DeleteRecords}, Err: kerr.PolicyViolation, Count: -1})
			require.NoError(t, c.check())
			c.replayOne(c.start())
			if dead := c.fake.TopicInfo(kafka.DeadLetterTopic(c.name)); len(forbidden) > 1 {
				assert.Equal(t, "-1", *dead.Configs["retention.ms"])
			}
		})
	}
}

func TestServiceThatKeepsNothingForEverIsRefusedWithACureThatWorks(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1).forbid("retention.ms=-1")
	require.ErrorContains(t, c.refusal(), "consumer.Config.DeadLetter")
	c.send("a")
	c.start(withoutLetters).finish("a")
}

func TestRackReadsFromTheReplicaThatTheLeaderNames(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	c.send("from the leader")
	leader := c.fake.LeaderFor(c.topic, 0)
	var followerDown atomic.Bool
	c.intercept(kmsg.Fetch, func(req kmsg.Request) kmsg.Response {
		fetch, node := req.(*kmsg.FetchRequest), c.fake.CurrentNode()
		if fetch.Rack != "near" || followerDown.Load() {
			return nil
		}
		return fetchAnswer(req, func(p *kmsg.FetchResponseTopicPartition) {
			if p.HighWatermark, p.LastStableOffset = 1, 1; node == leader {
				p.PreferredReadReplica = (leader + 1) % 3
			} else if fetch.Topics[0].Partitions[0].FetchOffset == 0 {
				p.RecordBatches = rawBatch(0, 0, "from the follower")
			}
		})
	})
	c.config.Rack = "near"
	in := c.start(withoutLetters)
	in.finish("from the follower")
	followerDown.Store(true)
	c.send("from the leader again")
	in.finish("from the leader again")
}

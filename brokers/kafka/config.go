package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/kgo"
	kgosasl "github.com/twmb/franz-go/pkg/sasl"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/internal/redact"
)

// Config says where a [Source] reads. It applies to every connection.
type Config struct {
	// Brokers are some of the cluster's addresses, as host:port. The port defaults
	// to 9092, and an entry may be a list with commas.
	Brokers []string
	// Topics must exist. An entry may be a list with commas.
	Topics []string
	// TopicPattern is a regular expression. Topics whose whole name matches are read
	// too, also those created later, except any consumer's dead letters and replays.
	TopicPattern string
	// Start is where a new group starts: [Earliest], which is the default, [Latest] or [At].
	Start Start
	// InstanceID makes this instance a static member, whose partitions wait for it
	// through a restart of less than the consumer's Lease. Give each instance its own.
	InstanceID string
	// ServerAssignment has the broker share out the partitions, by the group protocol
	// of KIP-848. A broker that lacks it, as before Kafka 4.0, gets the classic one.
	ServerAssignment bool
	// Rack is this instance's rack or zone. A broker that selects replicas by rack
	// then has it read from one nearby.
	Rack string
	// TLS encrypts the connections. An empty value trusts the system's roots.
	TLS *tls.Config
	// SASL logs in. kafka-go's sasl/plain and sasl/scram have the usual mechanisms.
	SASL sasl.Mechanism
	// Login is SASL for a mechanism of franz-go's, such as OAUTHBEARER from its
	// package sasl/oauth, or AWS MSK IAM from sasl/aws. Set one of the two.
	Login kgosasl.Mechanism
	// ClientID is the name in the broker's logs and quotas. The default is "semel".
	ClientID string
	// Dial opens a connection, before TLS. The default is a net.Dialer's.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Options go to each of several franz-go clients: hooks, a logger, timeouts, versions or
	// balancers. One that would break a promise, or have no effect, is refused.
	Options []kgo.Opt
}

const deadSuffix, replaySuffix = ".semel.dead", ".semel.replay"

// DeadLetterTopic names the topic that keeps the named consumer's dead letters.
func DeadLetterTopic(name string) string { return letter.Token(name) + deadSuffix }

// ReplayTopic names the topic through which dead letters return to the named consumer.
func ReplayTopic(name string) string { return letter.Token(name) + replaySuffix }

func (c Config) seeds() (seeds []string, err error) {
	// Before the split, which could part a password from what marks it as one.
	if all := strings.Join(c.Brokers, ","); strings.ContainsAny(all, "@?") {
		return nil, errors.New("kafka: Config.Brokers takes only host:port; credentials go in Config.SASL")
	}
	for _, entry := range splitList(c.Brokers) {
		addr, err := c.address(entry)
		if err != nil {
			return nil, fmt.Errorf("kafka: Config.Brokers has %q: %w", redact.URL(entry), err)
		}
		seeds = append(seeds, addr)
	}
	if len(seeds) == 0 {
		return nil, errors.New("kafka: Config.Brokers is empty; give at least one host:port")
	}
	return seeds, nil
}

// address accepts the prefixes of a broker's listeners, and refuses one that asks
// for protection which the Config doesn't give.
func (c Config) address(entry string) (string, error) {
	if scheme, rest, found := strings.Cut(entry, "://"); found {
		switch scheme = strings.ToLower(scheme); {
		case !slices.Contains([]string{"kafka", "tcp", "plaintext", "ssl", "sasl_plaintext", "sasl_ssl"}, scheme):
			return "", errors.New("want host:port")
		case strings.HasSuffix(scheme, "ssl") && c.TLS == nil:
			return "", errors.New("that needs Config.TLS")
		case strings.HasPrefix(scheme, "sasl") && c.SASL == nil && c.Login == nil:
			return "", errors.New("that needs Config.SASL")
		}
		entry = strings.TrimSuffix(rest, "/")
	}
	host, port, err := net.SplitHostPort(entry)
	if err != nil {
		host, port, err = net.SplitHostPort(entry + ":9092")
	}
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil || host == "" || strings.Contains(host, "/") {
		return "", errors.New("want host:port")
	}
	return net.JoinHostPort(host, port), nil
}

var topicName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

func (c Config) topics() ([]string, error) {
	topics := splitList(c.Topics)
	for _, topic := range topics {
		if !topicName.MatchString(topic) {
			return nil, fmt.Errorf(`kafka: Config.Topics has %q: a topic's name is up to 249 letters, digits, ".", "_" and "-", and is not a pattern, which goes in Config.TopicPattern`, topic)
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics), nil
}

// pattern returns nil if there is none.
func (c Config) pattern() (*regexp.Regexp, error) {
	if c.TopicPattern == "" {
		return nil, nil
	}
	if _, err := regexp.Compile(c.TopicPattern); err != nil {
		return nil, fmt.Errorf("kafka: Config.TopicPattern: %w", err)
	}
	return regexp.Compile("^(?:" + c.TopicPattern + ")$")
}

func splitList(entries []string) []string {
	return strings.FieldsFunc(strings.Join(entries, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/kgo"
	kgosasl "github.com/twmb/franz-go/pkg/sasl"
)

const dialTimeout = 5 * time.Second

// clientOptions checks how c reaches the cluster, and returns that for [kgo.NewClient].
// Options that the caller appends take precedence over the user's.
func (c Config) clientOptions() ([]kgo.Opt, error) {
	seeds, err := c.seeds()
	if err = errors.Join(err, checkOptions(c.Options)); err != nil {
		return nil, err
	}
	options := []kgo.Opt{kgo.SeedBrokers(seeds...), kgo.ClientID(c.clientID()), kgo.Dialer(c.dial), kgo.DisableClientMetrics()}
	switch {
	case c.SASL != nil && c.Login != nil:
		return nil, errors.New("kafka: Config has both SASL and Login; set one")
	case c.SASL != nil:
		options = append(options, kgo.SASL(kafkaGoLogin{c.SASL}))
	case c.Login != nil:
		// Without its Close method, which the first of several clients to end would call.
		options = append(options, kgo.SASL(struct{ kgosasl.Mechanism }{c.Login}))
	}
	return slices.Clip(append(options, c.Options...)), nil
}

func (c Config) clientID() string { return cmp.Or(c.ClientID, "semel") }

func (c Config) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if c.Dial == nil {
		c.Dial = new(net.Dialer).DialContext
	}
	socket, err := c.Dial(ctx, network, address)
	if err != nil || c.TLS == nil {
		return socket, err
	}
	config := c.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address) // the dial has accepted it
	}
	conn := tls.Client(socket, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return conn, nil
}

// refusedOptions lists franz-go's options by the reason why a user may not set them.
var refusedOptions = map[string][]string{
	"Config has a field for it":             {"SeedBrokers", "ClientID", "Dialer", "DialTLSConfig", "SASL", "InstanceID", "ServerSideBalancer"},
	"it follows from the consumer's Config": {"WithContext", "ConsumerGroup", "ShareGroup", "GroupProtocol", "SessionTimeout", "RebalanceTimeout"},
	"a misspelt topic would be created":     {"AllowAutoTopicCreation"},
	"it could stall or misplace reading":    {"BlockRebalanceOnPoll", "AdjustFetchOffsetsFn", "OnOffsetsFetched"},
	"a record could be lost, held back or reordered": {
		"RequiredAcks", "TransactionalID", "ManualFlushing", "DefaultProduceTopicAlways", "MaxProduceRequestsInflightPerBroker",
	},
}

// checkOptions compares a client that has the options with one that hasn't, as an
// option doesn't tell what it sets. Neither client connects.
func checkOptions(options []kgo.Opt) error {
	if len(options) == 0 {
		return nil
	}
	for i, option := range options {
		if _, fetches := option.(kgo.ConsumerOpt); fetches || option == nil {
			return fmt.Errorf("kafka: take out Config.Options[%d]: it is nil or a kgo.ConsumerOpt, and semel decides what is fetched", i)
		}
	}
	plain, err := kgo.NewClient()
	if err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	defer plain.Close()
	changed, err := kgo.NewClient(options...)
	if err != nil {
		return fmt.Errorf("kafka: Config.Options can't be used (semel joins the group and commits by itself): %w", err)
	}
	defer changed.Close()
	for reason, names := range refusedOptions {
		for _, name := range names {
			if fmt.Sprint(changed.OptValues(name)) != fmt.Sprint(plain.OptValues(name)) {
				err = errors.Join(err, fmt.Errorf("kafka: take kgo.%s out of Config.Options: %s", name, reason))
			}
		}
	}
	return err
}

// kafkaGoLogin lets franz-go log in with a mechanism of kafka-go's.
type kafkaGoLogin struct{ sasl.Mechanism }

func (m kafkaGoLogin) Authenticate(ctx context.Context, address string) (kgosasl.Session, []byte, error) {
	host, port, _ := net.SplitHostPort(address) // the dial has accepted it
	number, _ := strconv.Atoi(port)
	ctx = sasl.WithMetadata(ctx, &sasl.Metadata{Host: host, Port: number})
	state, first, err := m.Start(ctx)
	return loginStep(func(challenge []byte) (bool, []byte, error) { return state.Next(ctx, challenge) }), first, err
}

type loginStep func(challenge []byte) (done bool, answer []byte, err error)

func (next loginStep) Challenge(challenge []byte) (bool, []byte, error) { return next(challenge) }

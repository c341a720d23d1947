package open

import (
	"cmp"
	"context"
	"errors"
	"net"

	natsgo "github.com/nats-io/nats.go"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

// BrokerOptions says what to read from a broker, and how to reach it.
type BrokerOptions struct {
	// Topics are Kafka topics or NATS subjects. Dead letters can be read without any.
	Topics   []string
	Security Security
}

// source is what the Sources of both brokers offer.
type source interface {
	consumer.Source
	DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error)
	Check(ctx context.Context, sub consumer.Subscription) []store.Finding
}

// Source is a broker's consumer.Source, with its DeadLetters and Check methods.
type Source struct {
	source
	// NATS is the connection to JetStream, and nil for Kafka.
	NATS *natsgo.Conn
}

// Broker returns the source that a URL names, and creates nothing on the broker. The forms are
// in docs/command.md.
func Broker(url string, options BrokerOptions) (*Source, error) {
	src, err := broker(url, options)
	if err != nil {
		return nil, describe("broker", url, err)
	}
	return src, nil
}

func broker(url string, options BrokerOptions) (*Source, error) {
	a, err := parse(url)
	if err != nil {
		return nil, err
	}
	switch a.scheme {
	case "nats", "tls":
		config := nats.Config{
			Subjects: options.Topics, Stream: a.take("stream"),
			Domain: a.take("domain"), DeadLetterPrefix: a.take("dead_letter_prefix"),
		}
		conn, err := connectNATS(a, options.Security)
		if err != nil {
			return nil, err
		}
		return &Source{nats.NewSource(conn, config), conn}, nil
	case "kafka":
		config, err := kafkaConfig(a, options)
		if err != nil {
			return nil, err
		}
		return &Source{source: kafka.NewSource(config)}, nil
	}
	return nil, errors.New("unknown kind of broker: start the URL with kafka://, nats:// or tls://")
}

func kafkaConfig(a address, options BrokerOptions) (kafka.Config, error) {
	config := kafka.Config{Topics: options.Topics}
	security := options.Security.completedFrom(a)
	if err := a.noneLeft(); err != nil {
		return config, err
	}
	servers, err := a.servers()
	if err != nil {
		return config, err
	}
	for _, server := range servers {
		config.Brokers = append(config.Brokers, net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "9092")))
		password, _ := server.User.Password()
		security.User, security.Password = cmp.Or(security.User, server.User.Username()), cmp.Or(security.Password, password)
	}
	if config.TLS, err = security.tlsConfig(); err != nil {
		return config, err
	}
	config.SASL, err = security.saslMechanism()
	return config, err
}

// Close closes the connection, if the source has one of its own.
func (s *Source) Close() error {
	if s.NATS != nil {
		s.NATS.Close()
	}
	return nil
}

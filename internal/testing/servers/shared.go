package servers

import (
	"errors"
	"io"
	"os"
	"strings"
)

// The environment variables that name the servers which tests share.
const (
	EnvPostgres  = "SEMEL_TEST_POSTGRES"   // URL of a superuser
	EnvPgBouncer = "SEMEL_TEST_PGBOUNCER"  // URL of the same server through PgBouncer
	EnvRedis     = "SEMEL_TEST_REDIS"      // URL
	EnvKafka     = "SEMEL_TEST_KAFKA"      // host:port, comma-separated
	EnvKafkaSASL = "SEMEL_TEST_KAFKA_SASL" // host:port of a listener for KafkaUser
	// EnvRequired, when set, lets tests start servers and makes a missing one a failure.
	EnvRequired = "SEMEL_TEST_SERVERS"
)

// Shared is the set of servers that tests share.
type Shared struct {
	// Env holds the variables that name them.
	Env map[string]string

	started []io.Closer
}

// StartShared starts each shared server that the environment doesn't name already.
func StartShared() (*Shared, error) {
	s := &Shared{Env: map[string]string{EnvRequired: "1"}}
	for _, name := range []string{EnvPostgres, EnvPgBouncer, EnvRedis, EnvKafka, EnvKafkaSASL} {
		s.Env[name] = os.Getenv(name)
	}
	if err := s.startMissing(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Shared) startMissing() error {
	if s.Env[EnvPostgres] == "" {
		pg, err := StartPostgres()
		if err != nil {
			return err
		}
		s.started, s.Env[EnvPostgres] = append(s.started, pg), pg.URL
	}
	if s.Env[EnvPgBouncer] == "" {
		bouncer, err := StartPgBouncer(s.Env[EnvPostgres])
		if err != nil {
			return err
		}
		s.started, s.Env[EnvPgBouncer] = append(s.started, bouncer), bouncer.URL
	}
	if s.Env[EnvRedis] == "" {
		redis, err := StartRedis()
		if err != nil {
			return err
		}
		s.started, s.Env[EnvRedis] = append(s.started, redis), redis.URL
	}
	if s.Env[EnvKafka] == "" {
		kafka, err := StartKafka()
		if err != nil {
			return err
		}
		s.started, s.Env[EnvKafka] = append(s.started, kafka), strings.Join(kafka.Addrs, ",")
		s.Env[EnvKafkaSASL] = strings.Join(kafka.SASLAddrs, ",")
	}
	return nil
}

// Close ends the servers that StartShared started.
func (s *Shared) Close() error { return closeAll(s.started) }

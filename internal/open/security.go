package open

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
)

// Security holds the TLS settings and credentials for Kafka or NATS. A field that is empty is
// taken from the URL: from its user and password, or from the setting named beside the field.
type Security struct {
	TLS       bool   // tls; any of the three files turns it on too
	CAFile    string // ca
	CertFile  string // cert
	KeyFile   string // key
	User      string
	Password  string
	Mechanism string // sasl, for Kafka: plain (the default), scram-sha-256 or scram-sha-512
	CredsFile string // creds, for NATS
}

func (s Security) completedFrom(a address) Security {
	s.CAFile = cmp.Or(s.CAFile, a.take("ca"))
	s.CertFile = cmp.Or(s.CertFile, a.take("cert"))
	s.KeyFile = cmp.Or(s.KeyFile, a.take("key"))
	s.Mechanism = cmp.Or(s.Mechanism, a.take("sasl"))
	s.CredsFile = cmp.Or(s.CredsFile, a.take("creds"))
	s.TLS = a.flag("tls") || s.TLS || s.CAFile != "" || s.CertFile != "" || s.KeyFile != ""
	return s
}

// tlsConfig returns nil when TLS is off.
func (s Security) tlsConfig() (*tls.Config, error) {
	if !s.TLS {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.CAFile != "" {
		pem, err := os.ReadFile(s.CAFile)
		if err != nil {
			return nil, fmt.Errorf("read the CA: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the CA file %q holds no PEM certificate", s.CAFile)
		}
	}
	if s.CertFile != "" || s.KeyFile != "" {
		certificate, err := tls.LoadX509KeyPair(s.CertFile, cmp.Or(s.KeyFile, s.CertFile))
		if err != nil {
			return nil, fmt.Errorf("read the client certificate and its key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

// saslMechanism returns nil when there are no credentials.
func (s Security) saslMechanism() (sasl.Mechanism, error) {
	if s.User == "" && s.Password == "" && s.Mechanism == "" {
		return nil, nil
	}
	if s.User == "" || s.Password == "" {
		return nil, errors.New("SASL needs both a user and a password")
	}
	switch strings.ToLower(s.Mechanism) {
	case "", "plain":
		return plain.Mechanism{Username: s.User, Password: s.Password}, nil
	case "scram-sha-256":
		return scram.Mechanism(scram.SHA256, s.User, s.Password)
	case "scram-sha-512":
		return scram.Mechanism(scram.SHA512, s.User, s.Password)
	}
	return nil, fmt.Errorf("unknown SASL mechanism %q: use plain, scram-sha-256 or scram-sha-512", s.Mechanism)
}

// connectNATS makes a connection that reconnects for ever. It takes the address's last settings.
func connectNATS(a address, s Security) (*nats.Conn, error) {
	s = s.completedFrom(a)
	if err := a.noneLeft(); err != nil {
		return nil, err
	}
	servers, err := a.servers()
	if err != nil {
		return nil, err
	}
	options := nats.GetDefaultOptions()
	options.Name, options.MaxReconnect, options.ReconnectWait = "semel", -1, 500*time.Millisecond
	options.Timeout = 10 * time.Second
	options.User, options.Password, options.Secure = s.User, s.Password, s.TLS
	for _, server := range servers {
		if server.User == nil {
			server.User = servers[0].User
		}
		options.Servers = append(options.Servers, server.String())
	}
	if options.TLSConfig, err = s.tlsConfig(); err != nil {
		return nil, err
	}
	if s.CredsFile != "" {
		if err := nats.UserCredentials(s.CredsFile)(&options); err != nil {
			return nil, err
		}
	}
	conn, err := options.Connect()
	if err != nil {
		return nil, fmt.Errorf("%w: check the address and the credentials, and that the server is running", err)
	}
	return conn, nil
}

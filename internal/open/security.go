package open

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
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
	Mechanism string // sasl, for Kafka: plain (the default), scram-sha-256, scram-sha-512, oauthbearer or aws-msk-iam
	CredsFile string // creds, for NATS
}

func (s Security) completedFrom(a address) Security {
	s.CAFile = cmp.Or(s.CAFile, a.take("ca"))
	s.CertFile = cmp.Or(s.CertFile, a.take("cert"))
	s.KeyFile = cmp.Or(s.KeyFile, a.take("key"))
	s.TLS = a.flag("tls") || s.TLS || s.CAFile != "" || s.CertFile != "" || s.KeyFile != ""
	return s
}

// withAccount completes the user and the password from a server's URL.
func (s Security) withAccount(account *url.Userinfo) Security {
	password, _ := account.Password()
	s.User, s.Password = cmp.Or(s.User, account.Username()), cmp.Or(s.Password, password)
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
	if s.CertFile == "" && s.KeyFile != "" {
		return nil, errors.New("the client's key needs its certificate: give that with --tls-cert or ?cert=")
	}
	if s.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(s.CertFile, cmp.Or(s.KeyFile, s.CertFile))
		if err != nil {
			return nil, fmt.Errorf("read the client certificate and its key: %w: give both in PEM, with --tls-cert and --tls-key or ?cert= and ?key=", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

// connectionCure says what to look at when Kafka or NATS can't be reached.
func connectionCure(err error) string {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return "use a host name that the server's certificate has, and give its authority with --tls-ca or ?ca="
	}
	return "check that the server is running, its address, the credentials, and whether it wants TLS or a client certificate (--tls-cert or ?cert=)"
}

package open

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"github.com/semel-go/semel/brokers/kafka"
)

func kafkaConfig(a address, options BrokerOptions) (config kafka.Config, err error) {
	config = kafka.Config{
		Topics: options.Topics, TopicPattern: a.take("topic_pattern"), ClientID: a.take("client_id"),
		InstanceID: a.take("instance_id"), ServerAssignment: a.flag("server_assignment"), Rack: a.take("rack"),
	}
	if config.Start, err = kafkaStart(a.take("start")); err != nil {
		return config, err
	}
	options.Security.Mechanism = strings.ToLower(cmp.Or(options.Security.Mechanism, a.take("sasl")))
	var tokenFile, extensions string
	if options.Security.Mechanism == "oauthbearer" {
		tokenFile, extensions = a.take("token_file"), a.take("oauth_extensions")
	}
	servers, s, err := a.cluster(options.Security)
	if err != nil {
		return config, err
	}
	for _, server := range servers {
		s = s.withAccount(server.User)
		config.Brokers = append(config.Brokers, net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "9092")))
	}
	if config.TLS, err = s.tlsConfig(); err != nil {
		return config, err
	}
	switch {
	case s.User == "" && s.Password == "" && s.Mechanism == "":
	case s.Mechanism == "oauthbearer":
		config.Login, err = oauthLogin(s.Password, tokenFile, extensions)
	case s.Mechanism == "aws-msk-iam":
		config.Login, err = iamLogin(s.User, s.Password)
	case s.User == "" || s.Password == "":
		err = errors.New("SASL needs both a user and a password")
	case s.Mechanism == "" || s.Mechanism == "plain":
		config.SASL = plain.Mechanism{Username: s.User, Password: s.Password}
	case s.Mechanism == "scram-sha-256":
		config.SASL, err = scram.Mechanism(scram.SHA256, s.User, s.Password)
	case s.Mechanism == "scram-sha-512":
		config.SASL, err = scram.Mechanism(scram.SHA512, s.User, s.Password)
	default:
		err = fmt.Errorf("unknown SASL mechanism %q: use plain, scram-sha-256, scram-sha-512, oauthbearer or aws-msk-iam", s.Mechanism)
	}
	return config, err
}

func kafkaStart(text string) (kafka.Start, error) {
	switch strings.ToLower(text) {
	case "", "earliest":
		return kafka.Earliest(), nil
	case "latest":
		return kafka.Latest(), nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		err = fmt.Errorf("start is %q: use earliest, latest or a time such as 2026-01-31T00:00:00Z", text)
	}
	return kafka.At(at), err
}

// oauthLogin reads the file at each login, as whoever renews the token rewrites it.
func oauthLogin(token, file, extensionList string) (sasl.Mechanism, error) {
	if (token == "") == (file == "") {
		return nil, errors.New("oauthbearer needs one token: as the password, or in the file that ?token_file= names")
	}
	extensions := map[string]string{}
	for _, pair := range List(extensionList) {
		name, value, found := strings.Cut(pair, ":")
		if !found {
			return nil, errors.New("write oauth_extensions as NAME:VALUE,NAME:VALUE")
		}
		extensions[name] = value
	}
	return oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		if file == "" {
			return oauth.Auth{Token: token, Extensions: extensions}, nil
		}
		text, err := os.ReadFile(file)
		return oauth.Auth{Token: strings.TrimSpace(string(text)), Extensions: extensions}, err
	}), nil
}

// iamLogin takes an access key that it is given, or else the environment's. It asks no service for one.
func iamLogin(accessKey, secret string) (sasl.Mechanism, error) {
	auth := aws.Auth{AccessKey: accessKey, SecretKey: secret}
	if accessKey == "" && secret == "" {
		auth = aws.Auth{AccessKey: os.Getenv("AWS_ACCESS_KEY_ID"), SecretKey: os.Getenv("AWS_SECRET_ACCESS_KEY"), SessionToken: os.Getenv("AWS_SESSION_TOKEN")}
	}
	if auth.AccessKey == "" || auth.SecretKey == "" {
		return nil, errors.New("aws-msk-iam needs an access key: as the user and password, or in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	return auth.AsManagedStreamingIAMMechanism(), nil
}

package open

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// connectNATS makes a connection that reconnects for ever. It takes the address's last settings.
func connectNATS(ctx context.Context, a address, s Security) (*nats.Conn, error) {
	options, err := natsOptions(a, s)
	if err != nil {
		return nil, err
	}
	// The client's handshake takes no context, so it is left to end by itself.
	type outcome struct {
		conn *nats.Conn
		err  error
	}
	done := make(chan outcome)
	go func() {
		conn, err := options.Connect()
		select {
		case done <- outcome{conn, err}:
		case <-ctx.Done():
			conn.Close()
		}
	}()
	select {
	case o := <-done:
		if o.err != nil {
			return nil, fmt.Errorf("%w: %s", o.err, natsCure(o.err))
		}
		return o.conn, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func natsCure(err error) string {
	switch {
	case errors.Is(err, nats.ErrSecureConnWanted):
		return "turn TLS on at the server, or off here"
	case errors.Is(err, nats.ErrAuthorization):
		return "check the user and the password, or the file given with --creds or ?creds="
	}
	return connectionCure(err)
}

func natsOptions(a address, s Security) (nats.Options, error) {
	options := nats.GetDefaultOptions()
	options.Name, options.MaxReconnect, options.ReconnectWait = "semel", -1, 500*time.Millisecond
	// A write to a server that hangs blocks the whole connection, and by default for a minute.
	options.Timeout, options.FlusherTimeout, options.ReconnectOnFlusherError = 10*time.Second, 10*time.Second, true

	s.CredsFile = cmp.Or(s.CredsFile, a.take("creds"))
	servers, s, err := a.cluster(s)
	if err != nil {
		return options, err
	}
	for _, server := range servers {
		if server.User == nil {
			server.User = servers[0].User
		}
		// The client prefers a URL's account to its options, and takes a lone user for a token.
		if s.User != "" || s.Password != "" {
			account := s.withAccount(server.User)
			server.User = url.UserPassword(account.User, account.Password)
		}
		options.Servers = append(options.Servers, server.String())
	}

	options.Secure = s.TLS
	if options.TLSConfig, err = s.tlsConfig(); err != nil || s.CredsFile == "" {
		return options, err
	}
	credentials, err := natsCredentials(s.CredsFile)
	if err == nil {
		err = credentials(&options)
	}
	if err != nil {
		return options, fmt.Errorf("read the credentials in %q: %w: give a file with a user's JWT and seed, or with an nkey's seed", s.CredsFile, err)
	}
	return options, nil
}

// natsCredentials reads a file with a JWT and a seed, or with a seed alone. The client
// would take any file for the former, and send all of it to the server as the JWT.
func natsCredentials(file string) (nats.Option, error) {
	var probe nats.Options
	if err := nats.UserCredentials(file)(&probe); err != nil {
		return nil, err
	}
	const jwtStart = "eyJ" // {" in base64
	if jwt, err := probe.UserJWT(); err == nil && strings.HasPrefix(jwt, jwtStart) {
		return nats.UserCredentials(file), nil
	}
	return nats.NkeyOptionFromSeed(file)
}

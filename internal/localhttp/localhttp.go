// Package localhttp serves a handler to the person who started the program, and to no other
// user of the host or page in their browser.
package localhttp

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

// A Listener listens on loopback. Every path starts with a random token. That is safer
// than a cookie, which a browser would also send to other ports of the host.
type Listener struct {
	listener net.Listener
	token    string
}

// Listen listens on a port of 127.0.0.1, or with zero on any free one.
func Listen(port uint16) (*Listener, error) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return nil, err
	}
	return &Listener{listener, strings.ToLower(rand.Text())}, nil
}

// URL returns the address to open, with the token.
func (l *Listener) URL() string { return fmt.Sprintf("http://%s/%s/", l.listener.Addr(), l.token) }

// Serve serves until ctx ends, and closes the listener. The handler sees paths without the token.
func (l *Listener) Serve(ctx context.Context, handler http.Handler) error {
	server := &http.Server{Handler: l.guard(handler), ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // Serve then returns.
	if err := server.Serve(l.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (l *Listener) guard(handler http.Handler) http.Handler {
	handler = http.StripPrefix("/"+l.token, handler)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, _, hasSlash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		switch {
		case !isLoopback(r.Host):
			http.Error(w, "This server answers only to localhost and 127.0.0.1.", http.StatusMisdirectedRequest)
		case subtle.ConstantTimeCompare([]byte(token), []byte(l.token)) != 1:
			http.Error(w, "Open the whole address that the command printed. Its token is new at each start.", http.StatusForbidden)
		case !hasSlash:
			http.Redirect(w, r, "/"+l.token+"/", http.StatusFound)
		default:
			handler.ServeHTTP(w, r)
		}
	})
}

// isLoopback refuses a site that has pointed its own name at this host. Any port passes, as a tunnel may change it.
func isLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

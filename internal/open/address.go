// Package open turns URLs into stores and brokers, for the programs of this module. It links
// every client library, so no library package imports it.
package open

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/semel-go/semel/internal/redact"
)

// address is a URL split as far as all its kinds agree: scheme:rest?settings.
type address struct {
	scheme, rest string
	settings     url.Values
}

func parse(raw string) (address, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(raw), ":")
	rest, query, _ := strings.Cut(rest, "?")
	// A plus sign is more likely part of a password or a path than a space.
	settings, err := url.ParseQuery(strings.ReplaceAll(query, "+", "%2B"))
	// A question mark in a password leaves the host in the name of a setting.
	firstName, _, _ := strings.Cut(query, "=")
	if err != nil || strings.Contains(firstName, "@") {
		return address{}, errMalformed
	}
	return address{strings.ToLower(scheme), rest, settings}, nil
}

// errMalformed stands in for the errors of URL parsers, which quote the password.
var errMalformed = errors.New("malformed URL: check the port, and percent-encode any of @ : / ? # % , in the password")

// take removes a setting of ours, which the client library would not know.
func (a address) take(name string) string {
	value := a.settings.Get(name)
	a.settings.Del(name)
	return value
}

// flag takes a setting that is on when it is present and not false.
func (a address) flag(name string) bool {
	present := a.settings.Has(name)
	return !slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(a.take(name))) && present
}

// noneLeft refuses the settings that nothing has taken: a misspelt one must not go unnoticed.
func (a address) noneLeft() error {
	if len(a.settings) > 0 {
		return fmt.Errorf("unknown setting %q", slices.Sorted(maps.Keys(a.settings)))
	}
	return nil
}

func (a address) String() string {
	if len(a.settings) == 0 {
		return a.scheme + ":" + a.rest
	}
	return a.scheme + ":" + a.rest + "?" + strings.ReplaceAll(a.settings.Encode(), "+", "%20")
}

// number takes a setting that is a count, or 0 if there is none.
func (a address) number(name string) (int64, error) {
	n, err := strconv.ParseUint(cmp.Or(a.take(name), "0"), 10, 63)
	if err != nil {
		return 0, fmt.Errorf("the setting %s must be a whole number, written in digits", name)
	}
	return int64(n), nil
}

// cluster reads what the URLs of Kafka and NATS share: the servers, and the TLS settings that
// complete s. Any setting that is still left is refused.
func (a address) cluster(s Security) ([]*url.URL, Security, error) {
	s = s.completedFrom(a)
	if err := a.noneLeft(); err != nil {
		return nil, s, err
	}
	servers, err := a.servers()
	return servers, s, err
}

// servers splits a comma-separated list, in which any server may repeat the scheme.
func (a address) servers() ([]*url.URL, error) {
	var servers []*url.URL
	for server := range strings.SplitSeq(strings.TrimPrefix(a.rest, "//"), ",") {
		server = strings.TrimSpace(server)
		if server == "" {
			continue
		}
		if !strings.Contains(server, "://") {
			server = a.scheme + "://" + server
		}
		u, err := url.Parse(server)
		if err != nil || u.Hostname() == "" {
			return nil, errMalformed
		}
		if strings.Trim(u.Path, "/") != "" || u.Fragment != "" {
			return nil, fmt.Errorf("nothing but ?settings may follow the host and port, or else it is a %w", errMalformed)
		}
		servers = append(servers, u)
	}
	if len(servers) == 0 {
		return nil, fmt.Errorf("no server: write %s://host:port", a.scheme)
	}
	return servers, nil
}

// describe says which URL an error is about.
func describe(kind, raw string, err error) error {
	return fmt.Errorf("%s %s: %w", kind, cmp.Or(redact.URL(strings.TrimSpace(raw)), `""`), err)
}

// List splits a comma-separated flag, leaving out spaces and empty items.
func List(s string) []string {
	return strings.Fields(strings.ReplaceAll(s, ",", " "))
}

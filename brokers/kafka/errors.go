package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/semel-go/semel/internal/backoff"
)

// fatal marks an error that no retry can mend.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

var fatalCodes = []*kerr.Error{
	kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState, kerr.UnsupportedVersion, kerr.PolicyViolation,
	kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
	kerr.InconsistentGroupProtocol, kerr.InvalidGroupID, kerr.FencedInstanceID,
	kerr.InvalidTopicException, kerr.InvalidRecord, kerr.MessageTooLarge, kerr.RecordListTooLarge,
}

func isFatal(err error) bool {
	_, marked := errors.AsType[fatal](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return marked || untrusted || refusesTLS(err) || slices.ContainsFunc(fatalCodes, func(code *kerr.Error) bool { return errors.Is(err, code) })
}

// tlsRefusals are the alerts with which a peer turns down this side's certificate,
// or the versions and ciphers that it offers. Others, such as "internal error", may pass.
var tlsRefusals = []tls.AlertError{40, 42, 43, 44, 45, 46, 48, 49, 51, 70, 71, 112, 116}

// refusesTLS compares texts, as crypto/tls gives a peer's alert an unexported type.
func refusesTLS(err error) bool {
	remote, ok := errors.AsType[*net.OpError](err)
	return ok && remote.Op == "remote error" &&
		slices.ContainsFunc(tlsRefusals, func(alert tls.AlertError) bool { return alert.Error() == remote.Err.Error() })
}

// refusesLogin is false for Amazon MSK's limit on new connections, which has the same code.
func refusesLogin(err error) bool {
	return errors.Is(err, kerr.SaslAuthenticationFailed) && !strings.Contains(err.Error(), "Too many connects")
}

// notOffered reports that the broker lacks a kind of request. franz-go's error for that is unexported.
func notOffered(err error) bool {
	return errors.Is(err, kerr.UnsupportedVersion) || err != nil && strings.Contains(err.Error(), "broker is too old")
}

func isMissing(err error) bool { return errors.Is(err, kerr.UnknownTopicOrPartition) }

// withCure adds what to do about an error that doesn't say.
func withCure(err error) error {
	switch {
	case refusesLogin(err):
		return fmt.Errorf("log in with SASL (check the credentials): %w", err)
	case refusesTLS(err):
		return fmt.Errorf("the broker refuses the client certificate or settings in Config.TLS: %w", err)
	case errors.Is(err, kerr.InconsistentGroupProtocol):
		return fmt.Errorf("%s: %w", joinCure, err)
	case errors.Is(err, kerr.FencedInstanceID):
		return fmt.Errorf("another instance has joined with this Config.InstanceID; give each its own: %w", err)
	}
	return err
}

// persist calls try until it succeeds or fails fatally, or patience or ctx runs
// out, and returns its last error.
func persist(ctx context.Context, patience time.Duration, try func() error) error {
	start := time.Now()
	for failures := 1; ; failures++ {
		err := try()
		if err == nil || isFatal(err) || time.Since(start) > patience || !backoff.Sleep(ctx, backoff.After(failures)) {
			return err
		}
	}
}

package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/semel-go/semel/internal/pause"
)

// ErrInDoubt says that a [Once] got no answer, and may take effect at any later time.
var ErrInDoubt = errors.New("the request may yet arrive")

var (
	errUnanswered = errors.New("the broker's answer leaves out what was asked for")
	errNotKafka   = errors.New("the answer is not Kafka's; check the port")
	errNotOffered = errors.New("use Kafka 2.2 or later")
)

// Code turns a response's error code into a kafka.Error, or nil.
func Code(code int16) error {
	if code == 0 {
		return nil
	}
	return kafka.Error(code)
}

type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

// Fatal marks err as one that no retry can mend.
func Fatal(err error) error { return fatal{err} }

// IsFatal reports whether no retry can mend err.
func IsFatal(err error) bool {
	var (
		marked      fatal
		certificate *tls.CertificateVerificationError
		code        kafka.Error
	)
	if errors.As(err, &marked) || errors.As(err, &certificate) {
		return true
	}
	return errors.As(err, &code) && fatalCodes[code]
}

var fatalCodes = map[kafka.Error]bool{
	kafka.SASLAuthenticationFailed:   true,
	kafka.UnsupportedSASLMechanism:   true,
	kafka.IllegalSASLState:           true,
	kafka.TopicAuthorizationFailed:   true,
	kafka.GroupAuthorizationFailed:   true,
	kafka.ClusterAuthorizationFailed: true,
	kafka.InconsistentGroupProtocol:  true,
	kafka.InvalidGroupId:             true,
	kafka.InvalidTopic:               true,
	kafka.InvalidRecord:              true,
	kafka.MessageSizeTooLarge:        true,
	kafka.RecordListTooLarge:         true,
	kafka.PolicyViolation:            true,
	kafka.UnsupportedVersion:         true,
}

// tlsRefusals are the alerts with which a peer turns down this side's certificate
// or settings. Others, such as "internal error", may pass.
var tlsRefusals = []tls.AlertError{
	40,  // handshake failure
	42,  // bad certificate
	43,  // unsupported certificate
	44,  // revoked certificate
	45,  // expired certificate
	46,  // unknown certificate
	48,  // unknown certificate authority
	49,  // access denied
	51,  // a signature that doesn't verify
	70,  // protocol version
	71,  // insufficient security
	112, // unrecognized name
	116, // certificate required
}

// markTLSRefusal compares texts, as crypto/tls gives a peer's alert an unexported type.
func markTLSRefusal(err error) error {
	if remote, ok := errors.AsType[*net.OpError](err); ok && remote.Op == "remote error" &&
		slices.ContainsFunc(tlsRefusals, func(alert tls.AlertError) bool { return alert.Error() == remote.Err.Error() }) {
		return Fatal(fmt.Errorf("the broker refuses the client certificate or settings in Config.TLS: %w", err))
	}
	return err
}

// Persist calls try until it succeeds or fails fatally, or patience or ctx runs
// out, and returns its last error.
func Persist(ctx context.Context, patience time.Duration, try func() error) error {
	start := time.Now()
	for failures := 1; ; failures++ {
		err := try()
		if err == nil || IsFatal(err) || time.Since(start) > patience || !pause.For(ctx, pause.After(failures)) {
			return err
		}
	}
}

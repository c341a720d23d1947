package natskv

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/store"
)

// The bucket's metadata holds the version of its layout: a key is the ID in
// hexadecimal with a dot after its prefix, and a value is the record as it is.
const (
	formatKey = "semel.format"
	format    = "1"
)

// The server's error codes that package jetstream has no name for.
const (
	codeAccountFull   jetstream.ErrorCode = 10002
	codeServerFull    jetstream.ErrorCode = 10023
	codeNotClustered  jetstream.ErrorCode = 10074
	codeStoreFailed   jetstream.ErrorCode = 10077
	codeNeedsMaxBytes jetstream.ErrorCode = 10113
)

// A bucket names the stream and the subjects behind a key-value bucket.
type bucket struct {
	name string
	// api starts the subjects of the JetStream API, and ends with a dot.
	api string
}

func (b bucket) stream() string { return "KV_" + b.name }

func (b bucket) keyPrefix() string { return "$KV." + b.name + "." }

func (b bucket) subject(id store.ID) string {
	return b.keyPrefix() + hex.EncodeToString(id[:store.IDPrefixSize]) + "." + hex.EncodeToString(id[store.IDPrefixSize:])
}

// publishSubject is where a write to id is sent, which differs across a domain.
func (b bucket) publishSubject(id store.ID) string {
	if b.api == jetstream.DefaultAPIPrefix {
		return b.subject(id)
	}
	return b.api + b.subject(id)
}

// id reports false for a subject that subject didn't make.
func (b bucket) id(subject string) (store.ID, bool) {
	var id store.ID
	raw, err := hex.DecodeString(strings.Replace(strings.TrimPrefix(subject, b.keyPrefix()), ".", "", 1))
	copy(id[:], raw)
	return id, err == nil && b.subject(id) == subject
}

// create makes the stream itself, because the key-value API allows a lifetime
// for each key only together with a marker for each expiry, which is one more write.
func (b bucket) create(ctx context.Context, js jetstream.JetStream, o Options) error {
	config := jetstream.StreamConfig{
		Name:              b.stream(),
		Description:       "Idempotency records",
		Subjects:          []string{b.keyPrefix() + ">"},
		Metadata:          map[string]string{formatKey: format},
		Storage:           jetstream.FileStorage,
		Replicas:          cmp.Or(o.Replicas, 3),
		MaxBytes:          o.MaxBytes,
		MaxMsgsPerSubject: 1,
		Discard:           jetstream.DiscardNew,
		AllowMsgTTL:       true,
		AllowRollup:       true,
		AllowDirect:       true,
		DenyDelete:        true,
	}
	_, err := js.CreateStream(ctx, config)
	if codeOf(err) == codeNotClustered && o.Replicas == 0 {
		config.Replicas = 1
		_, err = js.CreateStream(ctx, config)
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return fmt.Errorf("can't create it with Replicas %d and MaxBytes %d: %w", config.Replicas, o.MaxBytes, err)
	}
	return nil
}

func codeOf(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}

// explain says what err means for the store.
func (b bucket) explain(err error) error {
	code := codeOf(err)
	err = fmt.Errorf("natskv: bucket %s: %w", b.name, err)
	switch {
	case errors.Is(err, nats.ErrConnectionClosed):
		return fmt.Errorf("%w: %w; connect with nats.MaxReconnects(-1), and close the store first", store.ErrUnusable, err)
	case code == jetstream.JSErrCodeStreamNotFound:
		return fmt.Errorf("%w: %w; check its name, or start a consumer, which creates it", store.ErrUnusable, err)
	case code == jetstream.JSErrCodeJetStreamNotEnabled, code == jetstream.JSErrCodeJetStreamNotEnabledForAccount:
		return fmt.Errorf("%w: %w; enable JetStream for the account", store.ErrUnusable, err)
	case code == jetstream.JSErrCodeStreamMessageExceedsMaximum, errors.Is(err, nats.ErrMaxPayload):
		return fmt.Errorf("%w: %w; raise the server's max_payload and the bucket's maximum value size", store.ErrUnusable, err)
	case code == codeNeedsMaxBytes:
		return fmt.Errorf("%w: %w; set Options.MaxBytes, or ?max_bytes= in a URL, to about 200 bytes for each key", store.ErrUnusable, err)
	case code == codeAccountFull, code == codeServerFull, code == codeStoreFailed && strings.Contains(err.Error(), "maximum"):
		return fmt.Errorf("%w: %w; raise the limit, or shorten the retention", store.ErrFull, err)
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrNoStreamResponse):
		return fmt.Errorf("%w; check that JetStream is enabled and running", err)
	}
	return err
}

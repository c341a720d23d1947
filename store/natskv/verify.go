package natskv

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/store"
)

// largestWrite leaves room beside a result for the rest of a record, and for headers.
const largestWrite = store.MaxResultSize + 16<<10

func (d *driver) Verify(ctx context.Context) []store.Finding {
	info, err := d.info(ctx)
	if err != nil {
		return []store.Finding{{Check: "bucket", Err: err}}
	}
	config := info.Config
	check := func(name string, ok bool, problem string, args ...any) store.Finding {
		if ok {
			return store.Finding{Check: name}
		}
		return store.Finding{Check: name, Err: fmt.Errorf("natskv: bucket %s %w", d.bucket.name, fmt.Errorf(problem, args...))}
	}
	layout, maxPayload := config.Metadata[formatKey], d.js.Conn().MaxPayload()
	return []store.Finding{
		check("format", layout == "" || layout == format, "has format %q: %w", layout, store.ErrNewerFormat),
		check("storage", config.Storage == jetstream.FileStorage,
			"has memory storage, which a restart forgets; use a bucket with file storage"),
		check("persist_mode", config.PersistMode == jetstream.DefaultPersistMode,
			"has persist_mode async, so a crash forgets confirmed writes; use a bucket with the default mode"),
		check("writable", config.Mirror == nil && len(config.Sources) == 0 && !config.Sealed && !config.NoAck,
			"is sealed, sends no acks, or is a mirror or has sources; use a bucket of its own"),
		check("retention", config.Retention == jetstream.LimitsPolicy,
			"has %v retention, so reading it deletes records; use a bucket with limits retention", config.Retention),
		check("history", config.MaxMsgsPerSubject == 1 && !config.DiscardNewPerSubject,
			"doesn't replace a key's value, so an old one could outlive a newer; set its history to 1, without discard_new_per_subject"),
		check("max_age", config.MaxAge == 0,
			"has a TTL (max_age) of %v, which would cut the retention short; set it to 0", config.MaxAge),
		check("discard", config.Discard == jetstream.DiscardNew || config.MaxBytes <= 0 && config.MaxMsgs <= 0,
			"drops old records when it is full; set its discard policy to new"),
		check("allow_msg_ttl", config.AllowMsgTTL,
			"can't expire single keys; set allow_msg_ttl (or a limit marker TTL), on nats-server 2.11 or later"),
		check("max_msg_size", config.MaxMsgSize <= 0 || config.MaxMsgSize >= largestWrite,
			"takes values of %d bytes (max_msg_size), too few for a stored result; allow %d", config.MaxMsgSize, largestWrite),
		check("max_payload", maxPayload >= largestWrite,
			"is on a server whose max_payload of %d is too small for a stored result; allow %d", maxPayload, largestWrite),
	}
}

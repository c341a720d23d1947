package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ensureStream creates a stream for the subjects, unless one holds them already.
func ensureStream(ctx context.Context, conn *nats.Conn, subjects []string) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	for _, subject := range subjects {
		if _, err := js.StreamNameBySubject(ctx, subject); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err // the source checks that this stream has the other subjects too
		}
	}
	// Instances that start together ask for the very same stream, which the server allows.
	subjects = slices.Compact(slices.Sorted(slices.Values(subjects)))
	digest := sha256.Sum256([]byte(strings.Join(subjects, ",")))
	_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: fmt.Sprintf("PAYMENTS_%x", digest[:4]), Subjects: subjects})
	if err != nil {
		if _, stillMissing := js.StreamNameBySubject(ctx, subjects[0]); stillMissing == nil {
			return nil // somebody else has made one meanwhile
		}
	}
	return err
}

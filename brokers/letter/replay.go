package letter

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

// CheckReplay fails if any of the letters may not be replayed as it is.
func CheckReplay(letters ...*consumer.Letter) error {
	for _, l := range letters {
		switch {
		case l.Rekeyed && l.Message.Key == "":
			return fmt.Errorf("replay dead letter %s: %w", l.ID, store.ErrEmptyKey)
		case l.Reason == consumer.ReasonMismatch && !l.Rekeyed:
			return fmt.Errorf("replay dead letter %s: %w; give it a new key, or discard it", l.ID, store.ErrMismatch)
		}
	}
	return nil
}

// EncodeReplay returns the record for the replay topic, of at most limit bytes.
// A large replay gets parts of its own in the PartStore, so any instance can join it
// after the letter has been removed.
func EncodeReplay(ctx context.Context, partStore PartStore, l *consumer.Letter, limit int) ([]byte, error) {
	if err := CheckReplay(l); err != nil {
		return nil, err
	}
	if l.Reason == consumer.ReasonUnreadable {
		// The record goes back as it came, which suits one that a newer release wrote.
		return l.Message.Body, nil
	}
	replay := consumer.Letter{ID: l.ID, Consumer: l.Consumer, Message: l.Message}
	replay.Message.Replays++
	replay.Message.ID = store.ID{}
	if !l.Rekeyed {
		replay.Message.Key = ""
	}
	if l.Lane != "" { // The consumer reads the rest from the letter itself.
		replay.Lane, replay.Reason = l.Lane, l.Reason
		replay.Message.Body, replay.Message.Headers, replay.Message.RecordKey = nil, nil, nil
	}
	return encode(ctx, partStore, kindReplay, replay, limit)
}

// Removable returns the letters that are to be removed once their replays are stored.
// The others belong to a lane, and the consumer removes them as it runs them.
func Removable(replayed []*consumer.Letter) []*consumer.Letter {
	return slices.DeleteFunc(slices.Clone(replayed), func(l *consumer.Letter) bool { return l.Lane != "" })
}

// A Replay is what a record of the replay topic comes to.
type Replay struct {
	// Message is the original, to be delivered. When it is nil there is nothing
	// left to do but acknowledge the record.
	Message *consumer.Message
	// Parts are to be removed once the message is settled, before the record is
	// acknowledged. In that order a crash leaves none behind.
	Parts []Part
}

// A ReplayReader opens the records of one consumer's replay topic.
type ReplayReader struct {
	Subscription consumer.Subscription
	// Parts may be nil, as for [Encode].
	Parts PartStore
	// Sink takes the records that can't be read.
	Sink consumer.Sink
}

// Open reads raw, a record of the replay topic as the broker delivered it. One
// that can't be read becomes a dead letter. An error is the PartStore's or the
// sink's: leave the record unacknowledged and try again.
func (rr ReplayReader) Open(ctx context.Context, raw consumer.Message) (Replay, error) {
	log := rr.Subscription.Logger
	l, parts, err := join(ctx, rr.Parts, kindReplay, raw.Body)
	switch {
	case err == nil:
		if l.Lane != "" {
			l.Message.Release = &consumer.Release{Lane: l.Lane, LetterID: l.ID, Reason: l.Reason}
		}
		return Replay{Message: &l.Message, Parts: parts}, nil
	case errors.Is(err, ErrGone):
		log.WarnContext(ctx, "skipping a replay whose parts were removed, as they are once it has run", "position", raw.Position.String(), "error", err)
		return Replay{Parts: parts}, nil
	case !errors.Is(err, ErrUnreadable):
		return Replay{}, err
	}

	sum := sha256.Sum256(appendTime([]byte(raw.Position.String()), raw.Position.Time))
	l = &consumer.Letter{
		ID: hex.EncodeToString(sum[:idSize/2]), Consumer: rr.Subscription.Name, Message: raw,
		Reason: consumer.ReasonUnreadable, Error: err.Error(), Time: time.Now(),
	}
	if err := rr.Sink.Put(ctx, l); err != nil {
		return Replay{}, fmt.Errorf("set aside the unreadable replay at %v: %w", raw.Position, err)
	}
	log.ErrorContext(ctx, "an unreadable replay is now a dead letter", "letter", l.ID, "error", err)
	return Replay{}, nil
}

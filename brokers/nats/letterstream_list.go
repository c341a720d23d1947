package nats

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"
)

// Pages are large, since each costs the server a pass over the stream's subjects.
const (
	pageLetters = 16384
	pageBytes   = 4 << 20
)

// A storedLetter is a letter as its stream holds it.
type storedLetter struct {
	sequence uint64
	data     []byte
}

// letters yields the letters between two sequences.
func (s *letterStream) letters(ctx context.Context, first, last uint64) iter.Seq2[storedLetter, error] {
	return func(yield func(storedLetter, error) bool) {
		for first <= last {
			page, err := s.readPage(ctx, first)
			if err == nil && len(page) == 0 {
				page, err = s.readFromLeader(ctx, first)
			}
			if err != nil {
				yield(storedLetter{}, err)
			}
			if len(page) == 0 {
				return
			}
			for _, stored := range page {
				if stored.sequence > last || !yield(stored, nil) {
					return
				}
				first = stored.sequence + 1
			}
		}
	}
}

// readFromLeader returns the first letter from a sequence on, if there is one. A page comes
// from any replica, and one that lags would end a listing early.
func (s *letterStream) readFromLeader(ctx context.Context, first uint64) ([]storedLetter, error) {
	stored, err := s.getFromLeader(ctx, map[string]any{"seq": first, "next_by_subj": s.letterSubject("*")})
	if hasCode(err, jetstream.JSErrCodeMessageNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return []storedLetter{stored}, nil
}

// readPage returns letters from a sequence on, with a batched direct get, which needs no consumer.
func (s *letterStream) readPage(ctx context.Context, first uint64) (page []storedLetter, err error) {
	conn := s.js.Conn()
	replies, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = replies.Unsubscribe() }() // it fails only on a connection that has dropped it already

	request, err := json.Marshal(struct {
		First    uint64 `json:"seq"`
		Subject  string `json:"next_by_subj"`
		Batch    int    `json:"batch"`
		MaxBytes int    `json:"max_bytes"`
	}{first, s.letterSubject("*"), pageLetters, pageBytes})
	if err != nil {
		return nil, err
	}
	if err := conn.PublishRequest(apiSubject(s.js, "DIRECT.GET."+s.config.Name), replies.Subject, request); err != nil {
		return nil, err
	}
	for {
		wait, cancel := context.WithTimeout(ctx, requestTimeout)
		msg, err := replies.NextMsgWithContext(wait)
		cancel()
		if err != nil {
			return nil, err
		}
		// The server's headers come after any that the message was stored with.
		sequences := msg.Header.Values(jetstream.SequenceHeader)
		if status := msg.Header.Get("Status"); len(sequences) == 0 {
			if status == "204" || status == "404" { // the end of the page, or of the letters
				return page, nil
			}
			return nil, fmt.Errorf("the server answered %s %s", status, msg.Header.Get("Description"))
		}
		sequence, err := strconv.ParseUint(sequences[len(sequences)-1], 10, 64)
		if err != nil {
			return nil, err
		}
		page = append(page, storedLetter{sequence, msg.Data})
		// A server before 2.11 ignores the batch, and sends one message with no end.
		if msg.Header.Get("Nats-Num-Pending") == "" {
			return page, nil
		}
	}
}

package nats

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Pages are large, since each costs the server a pass over the stream's subjects.
const (
	pageLetters = 16384
	pageBytes   = 4 << 20
)

// A record is one stored message of the box.
type record struct {
	sequence uint64
	data     []byte
}

// A pageRequest is a batched direct get, which needs no consumer.
type pageRequest struct {
	First    uint64 `json:"seq"`
	Subject  string `json:"next_by_subj"`
	Batch    int    `json:"batch"`
	MaxBytes int    `json:"max_bytes"`
	// Bare leaves out the headers, which are most of a page's cost. Only the last
	// sequence is then known, which is enough for a page that has no gap.
	Bare bool `json:"no_hdr,omitempty"`
}

// letters yields the letters between two sequences. The server sends each page
// while the one before it is in use.
func (b *box) letters(ctx context.Context, first, last uint64) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		if err := b.readLetters(ctx, first, last, func(r record) bool { return yield(r, nil) }); err != nil {
			yield(record{}, err)
		}
	}
}

func (b *box) readLetters(ctx context.Context, first, last uint64, yield func(record) bool) error {
	conn := b.js.Conn()
	replies, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = replies.Unsubscribe() }() // it fails only on a connection that has dropped it already

	ask := func(bare bool) error {
		if first > last {
			return nil
		}
		request, err := json.Marshal(pageRequest{first, b.letterSubject("*"), int(min(last-first+1, pageLetters)), pageBytes, bare})
		if err != nil {
			return err
		}
		return conn.PublishRequest(apiSubject(b.js, "DIRECT.GET."+b.config.Name), replies.Subject, request)
	}
	for err = ask(true); err == nil && first <= last; {
		var page []record
		var end uint64
		if page, end, err = readPage(ctx, replies, first); len(page) == 0 {
			break
		}
		gapless := end-first+1 == uint64(len(page))
		if page[len(page)-1].sequence != end { // it was bare, and has a gap
			err = ask(false)
			continue
		}
		first = end + 1
		err = ask(gapless)
		for _, r := range page {
			if r.sequence > last || !yield(r) {
				return nil
			}
		}
	}
	return err
}

// readPage returns the replies to one request, and the sequence of its last
// letter. It numbers bare replies from first, as if there were no gap.
func readPage(ctx context.Context, replies *nats.Subscription, first uint64) (page []record, end uint64, err error) {
	for {
		msg, err := nextReply(ctx, replies)
		if err != nil {
			return nil, 0, err
		}
		if msg.Header == nil {
			page = append(page, record{first + uint64(len(page)), msg.Data})
			continue
		}
		// The server's headers come after any that the message was stored with.
		sequences := msg.Header.Values(jetstream.SequenceHeader)
		if len(sequences) == 0 {
			return endPage(page, msg.Header)
		}
		if end, err = strconv.ParseUint(sequences[len(sequences)-1], 10, 64); err != nil {
			return nil, 0, err
		}
		page = append(page, record{end, msg.Data})
		// A server before 2.11 ignores the batch, and sends one message with no end.
		if msg.Header.Get("Nats-Num-Pending") == "" {
			return page, end, nil
		}
	}
}

func endPage(page []record, status nats.Header) ([]record, uint64, error) {
	switch code := status.Get("Status"); code {
	case "404":
		return nil, 0, nil
	case "204":
		end, err := strconv.ParseUint(status.Get(jetstream.LastSequenceHeader), 10, 64)
		if err != nil {
			return nil, 0, err
		}
		return page, end, nil
	default:
		return nil, 0, fmt.Errorf("the server answered %s %s", code, status.Get("Description"))
	}
}

func nextReply(ctx context.Context, replies *nats.Subscription) (*nats.Msg, error) {
	// A timer costs more than a reply that has arrived.
	if waiting, _, _ := replies.Pending(); waiting == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, requestTimeout)
		defer cancel()
	}
	return replies.NextMsgWithContext(ctx)
}

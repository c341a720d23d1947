package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/retry"
)

// A box is the stream of one consumer's dead letters. Its subjects are
//
//	ROOT.dead.ID.letter    a letter
//	ROOT.dead.OWNER.N      a part of a large letter, or of its replay
//	ROOT.replay.ROUTE.ID   a replay
//
// Each keeps one message, so writing something twice stores it once. As a work
// queue it keeps letters until they are deleted, and replays until they have run.
type box struct {
	js     jetstream.JetStream
	config jetstream.StreamConfig
	root   string
}

func (b *box) letterSubject(id string) string { return b.root + ".dead." + id + ".letter" }

func (b *box) partSubject(p letter.Part) string {
	return b.root + ".dead." + p.Owner + "." + strconv.Itoa(p.Number)
}

func (b *box) replaySubject(route, id string) string { return b.root + ".replay." + route + "." + id }

// replayDurable reads the replays of one source stream, and is named for its route.
func (b *box) replayDurable(source string) durable {
	route := letter.Token(source)
	return durable{js: b.js, stream: b.config, name: route, subjects: []string{b.replaySubject(route, "*")}}
}

// recordLimit leaves room for headers, and for the base64 in which the server
// returns a part.
func (b *box) recordLimit() int {
	const headerRoom, largest = 256, 1 << 20
	limit := min(b.js.Conn().MaxPayload(), largest)
	if b.config.MaxMsgSize > 0 {
		limit = min(limit, int64(b.config.MaxMsgSize))
	}
	return int(limit*2/3 - headerRoom)
}

func (b *box) put(ctx context.Context, l *consumer.Letter) error {
	if !letter.IsID(l.ID) {
		return retry.Permanent(errors.New("its ID is not 20 hexadecimal digits"))
	}
	record, err := letter.Encode(ctx, b, l, b.recordLimit())
	if err != nil {
		return err
	}
	return b.publish(ctx, b.letterSubject(l.ID), record)
}

// publish returns nil once the stream has stored data.
func (b *box) publish(ctx context.Context, subject string, data []byte) error {
	attempt, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := b.js.Publish(attempt, subject, data, jetstream.WithExpectStream(b.config.Name))
	conn := b.js.Conn()
	switch last := conn.LastError(); {
	case err == nil:
		return nil
	case conn.IsClosed():
		return retry.Permanent(errClosed)
	case errors.Is(last, nats.ErrPermissionViolation) && strings.Contains(last.Error(), b.root+"."):
		return retry.Permanent(fmt.Errorf("let the user publish to %s.>: %w", b.root, last))
	case errors.Is(err, jetstream.ErrNoStreamResponse) && pause.For(attempt, secondLook):
		if _, err := b.js.Stream(attempt, b.config.Name); isMissing(err) {
			return retry.Permanent(fmt.Errorf("stream %q was deleted; start again to have it made: %w", b.config.Name, err))
		}
	}
	return fmt.Errorf("publish to stream %q: %w", b.config.Name, err)
}

// PutPart implements [letter.Shelf]. A part is found by its subject, so it needs no offset.
func (b *box) PutPart(ctx context.Context, part letter.Part, data []byte) (int64, error) {
	return 0, b.publish(ctx, b.partSubject(part), data)
}

// GetPart implements [letter.Shelf].
func (b *box) GetPart(ctx context.Context, part letter.Part) ([]byte, error) {
	// Package jetstream would ask any replica, and one that lags would deny the part.
	var reply struct {
		Message struct {
			Data []byte `json:"data"`
		} `json:"message"`
	}
	err := b.call(ctx, "STREAM.MSG.GET", map[string]string{"last_by_subj": b.partSubject(part)}, &reply)
	if hasCode(err, jetstream.JSErrCodeMessageNotFound) {
		return nil, letter.ErrGone
	}
	return reply.Message.Data, err
}

// apiOutcome is what all of JetStream's replies have in common.
type apiOutcome struct {
	Error *jetstream.APIError `json:"error"`
}

// call makes one request of the stream's leader.
func (b *box) call(ctx context.Context, name string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	msg, err := b.js.Conn().RequestWithContext(ctx, apiSubject(b.js, name+"."+b.config.Name), body)
	if err != nil {
		return err
	}
	var outcome apiOutcome
	if err := json.Unmarshal(msg.Data, &outcome); err != nil {
		return err
	}
	if outcome.Error != nil {
		return outcome.Error
	}
	if reply == nil {
		return nil
	}
	return json.Unmarshal(msg.Data, reply)
}

func (b *box) info(ctx context.Context) (*jetstream.StreamInfo, error) {
	var info jetstream.StreamInfo
	return &info, b.call(ctx, "STREAM.INFO", struct{}{}, &info)
}

// purgeLettersThrough removes every letter up to a sequence. Without the subject
// the server would be quicker, but would also put off the replays' redeliveries.
func (b *box) purgeLettersThrough(ctx context.Context, sequence uint64) error {
	return b.call(ctx, "STREAM.PURGE", jetstream.StreamPurgeRequest{Subject: b.letterSubject("*"), Sequence: sequence + 1}, nil)
}

// purge removes a letter with its parts, or the parts of a replay, in one step.
func (b *box) purge(ctx context.Context, owner string) error {
	return b.call(ctx, "STREAM.PURGE", jetstream.StreamPurgeRequest{Subject: b.root + ".dead." + owner + ".*"}, nil)
}

// remove deletes one message, which is much cheaper than a purge. It passes if
// the message is gone already.
func (b *box) remove(ctx context.Context, sequence uint64) error {
	const sequenceNotFound, deleteFailed jetstream.ErrorCode = 10043, 10057
	request := struct {
		Sequence uint64 `json:"seq"`
		NoErase  bool   `json:"no_erase"`
	}{sequence, true}
	err := b.call(ctx, "STREAM.MSG.DELETE", request, nil)
	if hasCode(err, sequenceNotFound) || hasCode(err, deleteFailed) && strings.Contains(err.Error(), "no message found") {
		return nil
	}
	return err
}

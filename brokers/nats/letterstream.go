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
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/retry"
)

// A letterStream is the stream of one consumer's dead letters. Its subjects are
//
//	ROOT.dead.ID.letter    a letter
//	ROOT.dead.OWNER.N      a part of a large letter, or of its replay
//	ROOT.replay.SOURCE.ID   a replay
//
// Each keeps one message, so writing something twice stores it once. As a work
// queue it keeps letters until they are deleted, and replays until they have run.
type letterStream struct {
	js     jetstream.JetStream
	config jetstream.StreamConfig
	root   string
	// consumer is the name of the consumer whose letters these are.
	consumer string
}

func (s *letterStream) letterSubject(id string) string { return s.root + ".dead." + id + ".letter" }

func (s *letterStream) partSubject(p letter.Part) string {
	return s.root + ".dead." + p.Owner + "." + strconv.Itoa(p.Number)
}

func (s *letterStream) replaySubject(source, id string) string {
	return s.root + ".replay." + source + "." + id
}

// replayDurable reads the replays of one source stream, and is named for that stream.
func (s *letterStream) replayDurable(source string) durable {
	return durable{js: s.js, stream: s.config, name: source, subjects: []string{s.replaySubject(source, "*")}}
}

// recordLimit leaves room for headers, and for the base64 in which the server
// returns a part.
func (s *letterStream) recordLimit() int {
	const headerRoom, largest = 256, 1 << 20
	limit := min(s.js.Conn().MaxPayload(), largest)
	if s.config.MaxMsgSize > 0 {
		limit = min(limit, int64(s.config.MaxMsgSize))
	}
	return int(limit*2/3 - headerRoom)
}

func (s *letterStream) put(ctx context.Context, l *consumer.Letter) error {
	if !letter.IsID(l.ID) {
		return retry.Permanent(errors.New("its ID is not 20 hexadecimal digits"))
	}
	record, err := letter.Encode(ctx, s, l, s.recordLimit())
	if err != nil {
		return err
	}
	if l.Reason != consumer.ReasonParked {
		return s.publish(ctx, s.letterSubject(l.ID), record)
	}
	// Writing it again would move it to the stream's end, past a listing that is under way.
	err = s.publish(ctx, s.letterSubject(l.ID), record, jetstream.WithExpectLastSequencePerSubject(0))
	if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) {
		return nil
	}
	return err
}

// publish returns nil once the stream has stored data.
func (s *letterStream) publish(ctx context.Context, subject string, data []byte, options ...jetstream.PublishOpt) error {
	attempt, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := s.js.Publish(attempt, subject, data, append(options, jetstream.WithExpectStream(s.config.Name))...)
	conn := s.js.Conn()
	switch last := conn.LastError(); {
	case err == nil:
		return nil
	case conn.IsClosed():
		return retry.Permanent(errClosed)
	case errors.Is(last, nats.ErrPermissionViolation) && strings.Contains(last.Error(), s.root+"."):
		return retry.Permanent(fmt.Errorf("let the user publish to %s.>: %w", s.root, last))
	case errors.Is(err, jetstream.ErrNoStreamResponse) && backoff.Sleep(attempt, recheckAfter):
		if _, err := s.js.Stream(attempt, s.config.Name); isMissing(err) {
			return retry.Permanent(fmt.Errorf("stream %q was deleted; start again to have it made: %w", s.config.Name, err))
		}
	}
	return fmt.Errorf("publish to stream %q: %w", s.config.Name, err)
}

// PutPart implements [letter.PartStore]. A part is found by its subject, so it needs no offset.
func (s *letterStream) PutPart(ctx context.Context, part letter.Part, data []byte) (int64, error) {
	return 0, s.publish(ctx, s.partSubject(part), data)
}

// GetPart implements [letter.PartStore].
func (s *letterStream) GetPart(ctx context.Context, part letter.Part) ([]byte, error) {
	stored, err := s.getFromLeader(ctx, map[string]string{"last_by_subj": s.partSubject(part)})
	if hasCode(err, jetstream.JSErrCodeMessageNotFound) {
		return nil, letter.ErrGone
	}
	return stored.data, err
}

// getFromLeader reads one message. Package jetstream would ask any replica, and one that lags would deny it.
func (s *letterStream) getFromLeader(ctx context.Context, request any) (storedLetter, error) {
	var reply struct {
		Message struct {
			Sequence uint64 `json:"seq"`
			Data     []byte `json:"data"`
		} `json:"message"`
	}
	err := s.call(ctx, "STREAM.MSG.GET", request, &reply)
	return storedLetter{reply.Message.Sequence, reply.Message.Data}, err
}

// call makes one request of the stream's leader.
func (s *letterStream) call(ctx context.Context, name string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	msg, err := s.js.Conn().RequestWithContext(ctx, apiSubject(s.js, name+"."+s.config.Name), body)
	if err != nil {
		return err
	}
	var outcome struct {
		Error *jetstream.APIError `json:"error"`
	}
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

func (s *letterStream) info(ctx context.Context) (*jetstream.StreamInfo, error) {
	var info jetstream.StreamInfo
	return &info, s.call(ctx, "STREAM.INFO", struct{}{}, &info)
}

// purgeLettersThrough removes every letter up to a sequence. Without the subject
// the server would be quicker, but would also put off the replays' redeliveries.
func (s *letterStream) purgeLettersThrough(ctx context.Context, sequence uint64) error {
	return s.call(ctx, "STREAM.PURGE", jetstream.StreamPurgeRequest{Subject: s.letterSubject("*"), Sequence: sequence + 1}, nil)
}

// purge removes a letter with its parts, or the parts of a replay, in one step.
func (s *letterStream) purge(ctx context.Context, owner string) error {
	return s.call(ctx, "STREAM.PURGE", jetstream.StreamPurgeRequest{Subject: s.root + ".dead." + owner + ".*"}, nil)
}

// remove deletes one message, which is much cheaper than a purge. It passes if
// the message is gone already.
func (s *letterStream) remove(ctx context.Context, sequence uint64) error {
	const sequenceNotFound, deleteFailed jetstream.ErrorCode = 10043, 10057
	request := struct {
		Sequence uint64 `json:"seq"`
		NoErase  bool   `json:"no_erase"`
	}{sequence, true}
	err := s.call(ctx, "STREAM.MSG.DELETE", request, nil)
	if hasCode(err, sequenceNotFound) || hasCode(err, deleteFailed) && strings.Contains(err.Error(), "no message found") {
		return nil
	}
	return err
}

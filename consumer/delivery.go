package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// A delivery is an identified message, as the engine sees it.
type delivery struct {
	engine.Job
	Receipt
	intake *intake
	// request has no fingerprint until Request has been called.
	request store.Request
	msg     Message // the original, which no handler sees
}

func (d *delivery) String() string { return d.msg.Position.String() }

func (d *delivery) Request() store.Request {
	if d.request.Fingerprint.Settings == 0 {
		d.request.Fingerprint = d.intake.identity.FingerprintOf(&d.msg)
	}
	return d.request
}

func (d *delivery) Describe() (string, observe.Carrier) { return d.msg.Position.Stream, &d.msg.Headers }

func (d *delivery) LetterID() string { return letterID(&d.msg) }

func (d *delivery) StoreLetter(ctx context.Context, why engine.Letter) error {
	letter := &Letter{
		ID: d.LetterID(), Consumer: d.intake.cfg.Name, Message: *d.msg.clone(), Rekeyed: d.Origin == observe.KeyReplay, Lane: why.Lane,
		Reason: Reason(why.Reason), Error: attempt.ErrorText(why.Err), Attempts: why.Attempts, Time: time.Now(),
	}
	if letter.Reason == ReasonMismatch && !canon.IsJSON(d.msg.Body) {
		letter.Error += "; " + canon.EncodingAdvice
	}
	if d.request.Key != "" {
		letter.Message.ID = d.request.Scope.ID(d.request.Key)
	}
	err := d.intake.cfg.DeadLetter.Put(ctx, letter)
	switch {
	case errors.Is(err, ErrHalted):
		return retry.Permanent(err)
	case retry.IsPermanent(err):
		return fmt.Errorf("consumer: store the dead letter for %v: %w", d, err)
	}
	return err
}

// messageFor returns the handler's own copy of the message.
func messageFor(try engine.Try) *Message {
	m := try.Message.(*delivery).msg.clone()
	m.ID, m.Fence, m.Attempt, m.Reclaimed = try.ID, try.Fence, try.Attempt, try.Reclaimed
	return m
}

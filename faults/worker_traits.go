package main

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/semel-go/semel/retry"
)

// An actor acts out the traits of payments.
type actor struct {
	met sync.Map // the refs of payments that misbehave once, and have
}

var errDeclined = errors.New("the bank declined")

func (a *actor) misbehave(ctx context.Context, p payment) error {
	if p.Trait == fails || p.Trait == panics || p.Trait == hangs {
		if _, again := a.met.LoadOrStore(p.Ref, true); again {
			return nil
		}
	}
	switch p.Trait {
	case lingers:
		linger(p)
	case fails, broken:
		return errDeclined
	case refused:
		return retry.Permanent(errDeclined)
	case panics:
		panic(errDeclined)
	case hangs:
		<-ctx.Done()
		return ctx.Err()
	case poison:
		os.Exit(exitPoisoned)
	}
	return nil
}

func linger(p payment) {
	if p.Trait == lingers {
		time.Sleep(25 * time.Millisecond)
	}
}

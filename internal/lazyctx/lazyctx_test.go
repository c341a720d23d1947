package lazyctx_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/internal/lazyctx"
)

func TestItEndsForEachReasonWhetherOrNotItWasInUse(t *testing.T) {
	errParent := errors.New("the parent ended")
	for want, end := range map[error]func(*lazyctx.Context, context.CancelCauseFunc){
		errParent:                func(_ *lazyctx.Context, cancel context.CancelCauseFunc) { cancel(errParent) },
		context.Canceled:         func(c *lazyctx.Context, _ context.CancelCauseFunc) { c.End() },
		context.DeadlineExceeded: func(*lazyctx.Context, context.CancelCauseFunc) { time.Sleep(2 * time.Minute) },
	} {
		for _, inUse := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				parent, cancel := context.WithCancelCause(t.Context())
				defer cancel(nil)
				c := &lazyctx.Context{Parent: parent, Until: time.Now().Add(time.Minute)}
				var watched context.Context = c
				if inUse {
					child, stop := context.WithCancel(c)
					defer stop()
					watched = child
					assert.NoError(t, watched.Err())
				}
				end(c, cancel)
				<-watched.Done()
				assert.Equal(t, want, context.Cause(watched))
			})
		}
	}
}

func TestTheEarlierDeadlineCounts(t *testing.T) {
	soon, late := time.Now().Add(time.Minute), time.Now().Add(time.Hour)
	for _, order := range [][2]time.Time{{soon, late}, {late, soon}, {soon, {}}} {
		parent, cancel := context.WithDeadline(t.Context(), order[0])
		deadline, ok := (&lazyctx.Context{Parent: parent, Until: order[1]}).Deadline()
		cancel()
		assert.True(t, ok)
		assert.Equal(t, soon, deadline)
	}
}

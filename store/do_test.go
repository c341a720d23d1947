package store_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

type doReceipt struct {
	Number int64
	Notes  []string
}

var doCall = store.Call{Scope: store.Scope{Name: "shop", Topic: "POST /pay"}, Key: "k", Payload: []byte(`{"cents":1}`)}

func doStore(t *testing.T, driver store.Driver, observer observe.Observer) *store.Store {
	s := store.New(driver, store.Options{Logger: slog.New(slog.DiscardHandler), Observer: observer})
	t.Cleanup(func() { s.Close() })
	return s
}

// doReturn is Do with work that returns value.
func doReturn[R any](t *testing.T, s *store.Store, call store.Call, value R) (store.Result[R], error) {
	return store.Do(t.Context(), s, call, func(context.Context) (R, error) { return value, nil })
}

func doReplays[R any](t *testing.T, value R, stored string) {
	t.Helper()
	s := doStore(t, memory.NewDriver(), nil)
	first, err := doReturn(t, s, doCall, value)
	require.NoError(t, err)
	assert.Equal(t, store.Result[R]{Value: value}, first)

	var other R
	second, err := doReturn(t, s, doCall, other)
	require.NoError(t, err)
	assert.True(t, second.Replayed)
	assert.Equal(t, value, second.Value)

	answer, err := s.Claim(t.Context(), store.Request{Scope: doCall.Scope, Key: doCall.Key})
	require.NoError(t, err)
	assert.Equal(t, stored, string(answer.Result), "the stored format")
}

func TestDoReplaysATypedResult(t *testing.T) {
	doReplays(t, doReceipt{math.MaxInt64, []string{"paid"}}, `j{"Number":9223372036854775807,"Notes":["paid"]}`)
	doReplays(t, &doReceipt{Number: 1}, `j{"Number":1,"Notes":null}`)
	doReplays(t, []byte("\x00\xff"), "b\x00\xff")
	doReplays(t, json.RawMessage(`{ "a": "<" }`), `b{ "a": "<" }`)
	doReplays[any](t, json.Number("9007199254740993"), "j9007199254740993")
	doReplays(t, struct{}{}, "")
}

func TestDoReleasesTheKeyHoweverWorkFails(t *testing.T) {
	s := doStore(t, memory.NewDriver(), nil)
	do := func(work func() error) error {
		_, err := store.Do(t.Context(), s, doCall, func(context.Context) (int, error) { return 0, work() })
		return err
	}
	declined := errors.New("declined")
	assert.Same(t, declined, do(func() error { return declined }))
	assert.PanicsWithValue(t, "oops", func() { _ = do(func() error { panic("oops") }) })
	var exited sync.WaitGroup
	exited.Go(func() { _ = do(func() error { runtime.Goexit(); return nil }) })
	exited.Wait()

	result, err := doReturn(t, s, doCall, 7)
	require.NoError(t, err)
	assert.Equal(t, store.Result[int]{Value: 7}, result)
}

func TestDoTellsAReusedKeyFromADuplicate(t *testing.T) {
	s := doStore(t, memory.NewDriver(), nil)
	_, err := doReturn(t, s, doCall, 1)
	require.NoError(t, err)

	call := doCall
	for _, call.Payload = range []any{nil, []byte("x"), []byte(`{"cents":2}`), map[string]int{"cents": 2}, "text"} {
		_, err = doReturn(t, s, call, 2)
		mismatch, ok := errors.AsType[*store.MismatchError](err)
		require.True(t, ok, "%v: %v", call.Payload, err)
		assert.Equal(t, call.Scope.ID(call.Key), mismatch.ID)
	}
	for _, call.Payload = range []any{json.RawMessage(`{ "cents": 1.0 }`), map[string]int{"cents": 1}} {
		result, err := doReturn(t, s, call, 2)
		require.NoError(t, err)
		assert.Equal(t, 1, result.Value)
	}
	call.Scope.Tenant = "acme"
	result, err := doReturn(t, s, call, 3)
	require.NoError(t, err)
	assert.Equal(t, store.Result[int]{Value: 3}, result, "another tenant's key is its own")
}

func TestDoRefusesABadCallBeforeTheWork(t *testing.T) {
	s := doStore(t, memory.NewDriver(), nil)
	for want, call := range map[string]store.Call{
		"the key is empty": {},
		`at "rate"`:        {Key: "k", Payload: map[string]float64{"rate": math.Inf(1)}},
		"JSONPath":         {Key: "k", Fingerprint: store.Fingerprinting{Ignore: []string{"$.at"}}},
	} {
		_, err := store.Do(t.Context(), s, call, func(context.Context) (int, error) { panic("ran") })
		assert.ErrorContains(t, err, want)
	}
}

type panicsAsJSON struct{}

func (panicsAsJSON) MarshalJSON() ([]byte, error) { panic("out of range") }

func TestDoNeverRepeatsWorkWhoseResultItCannotKeep(t *testing.T) {
	for _, c := range []struct {
		want  error
		value any
	}{
		{store.ErrResultTooLarge, make([]byte, store.MaxResultSize)},
		{store.ErrResultLost, "not UTF-8: \xff"},
		{store.ErrResultLost, panicsAsJSON{}},
	} {
		want, value := c.want, c.value
		s := doStore(t, memory.NewDriver(), nil)
		first, err := doReturn(t, s, doCall, value)
		require.ErrorIs(t, err, want)
		assert.Equal(t, store.Result[any]{Value: value}, first)

		second, err := store.Do(t.Context(), s, doCall, func(context.Context) (any, error) { panic("ran again") })
		require.ErrorIs(t, err, want)
		assert.True(t, second.Replayed)
	}
}

func TestDoReportsAResultOfAnotherType(t *testing.T) {
	s := doStore(t, memory.NewDriver(), nil)
	_, err := doReturn(t, s, doCall, "text")
	require.NoError(t, err)
	result, err := doReturn(t, s, doCall, 1)
	assert.ErrorIs(t, err, store.ErrResultLost)
	assert.True(t, result.Replayed)
}

func TestDoKeepsTheKeyBusyWhileWorkRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := doStore(t, memory.NewDriver(), nil)
		_, err := store.Do(t.Context(), s, doCall, func(ctx context.Context) (int, error) {
			time.Sleep(5 * store.DefaultLease)
			_, err := doReturn(t, s, doCall, 2)
			busy, ok := errors.AsType[*store.BusyError](err)
			require.True(t, ok, err)
			assert.Positive(t, busy.RetryAfter)
			work, _ := store.WorkFrom(ctx)
			assert.Equal(t, busy.ID, work.ID)
			return 1, ctx.Err()
		})
		require.NoError(t, err)
	})
}

func TestDoCommitsAfterItsContextHasEnded(t *testing.T) {
	s := doStore(t, memory.NewDriver(), nil)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := store.Do(ctx, s, doCall, func(ctx context.Context) (int, error) {
		cancel()
		<-ctx.Done()
		return 1, nil
	})
	require.NoError(t, err)
	result, err := doReturn(t, s, doCall, 2)
	require.NoError(t, err)
	assert.Equal(t, 1, result.Value)
}

func TestDoEndsTheContextWithTheWork(t *testing.T) {
	var kept context.Context
	_, err := store.Do(t.Context(), doStore(t, memory.NewDriver(), nil), doCall, func(ctx context.Context) (int, error) {
		kept = ctx
		return 1, nil
	})
	require.NoError(t, err)
	assert.ErrorIs(t, kept.Err(), context.Canceled)
}

func TestDoYieldsToTheHolderThatTookOver(t *testing.T) {
	for _, rivalFinishes := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			link := faulty.Wrap(memory.NewDriver())
			stale, rival := doStore(t, link, nil), doStore(t, link.Driver, nil)
			result, err := store.Do(t.Context(), stale, doCall, func(ctx context.Context) (int, error) {
				link.Down.Store(true)
				defer link.Down.Store(false)
				derived, cancel := context.WithCancel(ctx)
				defer cancel()
				<-derived.Done()
				assert.ErrorIs(t, context.Cause(derived), store.ErrLeaseLost)
				time.Sleep(store.DefaultLease)

				if !rivalFinishes {
					_, err := rival.Claim(t.Context(), store.Request{Scope: doCall.Scope, Key: doCall.Key})
					return 1, err
				}
				_, err := store.Do(t.Context(), rival, doCall, func(rivals context.Context) (int, error) {
					before, _ := store.WorkFrom(ctx)
					after, _ := store.WorkFrom(rivals)
					assert.True(t, after.Reclaimed && !before.Reclaimed)
					assert.Greater(t, after.Fence, before.Fence)
					return 2, nil
				})
				return 1, err
			})
			if rivalFinishes {
				require.NoError(t, err)
				assert.Equal(t, store.Result[int]{Value: 2, Replayed: true}, result)
			} else {
				assert.ErrorIs(t, err, store.ErrLeaseLost)
				assert.ErrorIs(t, err, store.ErrBusy)
			}
		})
	}
}

func TestDoRidesOutAFailedCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := faulty.Wrap(memory.NewDriver())
		result, err := store.Do(t.Context(), doStore(t, link, nil), doCall, func(context.Context) (int, error) {
			link.Down.Store(true)
			time.AfterFunc(time.Minute, func() { link.Down.Store(false) })
			return 1, nil
		})
		require.NoError(t, err)
		assert.Equal(t, store.Result[int]{Value: 1}, result)
	})
}

type doObserver struct {
	outcomes []observe.Outcome
	attempts []observe.Attempt
	errs     []error
}

func (o *doObserver) Observe(e observe.Event) {
	if e.Kind == observe.Message {
		o.outcomes = append(o.outcomes, e.Outcome)
	}
}

func (o *doObserver) StartAttempt(ctx context.Context, a observe.Attempt) (context.Context, func(error)) {
	o.attempts = append(o.attempts, a)
	return ctx, func(err error) { o.errs = append(o.errs, err) }
}

func TestDoReportsToTheObserver(t *testing.T) {
	var seen doObserver
	s := doStore(t, memory.NewDriver(), &seen)
	call := doCall
	call.Origin.Headers = http.Header{"Traceparent": {"00-1"}}
	_, _ = store.Do(t.Context(), s, call, func(context.Context) (int, error) {
		_, _ = doReturn(t, s, call, 0)
		return 0, io.EOF
	})
	_, _ = doReturn(t, s, call, 1)
	_, _ = doReturn(t, s, call, 1)
	call.Payload = nil
	_, _ = doReturn(t, s, call, 1)

	assert.Equal(t, []observe.Outcome{observe.Busy, observe.Failed, observe.Handled, observe.Duplicate, observe.Mismatch}, seen.outcomes)
	assert.Equal(t, []error{io.EOF, nil}, seen.errs)
	assert.Equal(t, "shop", seen.attempts[0].Consumer)
	assert.Equal(t, "00-1", seen.attempts[0].Messages[0].Get("traceparent"))
}

func TestCallsOfAnyLengthKeepTheirOwnKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memory.New()
		defer s.Close()
		var callers sync.WaitGroup
		for caller := range 20 {
			callers.Go(func() {
				for n := range 50 {
					call := store.Call{Key: fmt.Sprint(caller, "/", n), Lease: 12 * time.Second}
					var kept context.Context
					_, err := store.Do(t.Context(), s, call, func(ctx context.Context) (int, error) {
						kept = ctx
						// Whole seconds, so that calls end just as the keeper looks at them.
						time.Sleep(time.Duration(caller*n%17) * time.Second)
						answer, err := s.Claim(t.Context(), store.Request{Key: call.Key})
						assert.Equal(t, store.Busy, answer.Status)
						return n, err
					})
					assert.NoError(t, err)
					assert.Equal(t, context.Canceled, context.Cause(kept))
				}
			})
		}
		callers.Wait()
	})
}

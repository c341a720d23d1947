package semelhttp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/semel-go/semel/store"
)

// ReplayedHeader is set to "true" on a response that comes from the store.
const ReplayedHeader = "Idempotent-Replayed"

// Middleware runs a handler once for each Idempotency-Key, under a lease in backend, and
// stores its response. A 5xx, 401, 403, 408, 425 or 429, or a panic, leaves the key free
// for a retry. GET, HEAD, OPTIONS and TRACE pass through.
//
// It answers 400 to a missing key, 409 while the key's first request runs, and 422 to a
// key that was used with another body or query. The response is held back until the key
// is committed, so a handler can't stream. It can call [store.WorkFrom] on its context.
//
// Middleware panics if config fails [Config.Validate].
func Middleware(backend store.Backend, config Config) func(http.Handler) http.Handler {
	return newMiddleware(backend.Core(), config, func(ctx context.Context, call store.Call, run work) (store.Result[[]byte], error) {
		if call.Key == "" {
			data, err := run(ctx)
			return store.Result[[]byte]{Value: data}, err
		}
		return store.Do(ctx, backend, call, run)
	})
}

// TxMiddleware is [Middleware] with a transaction, which the handler gets from [TxFrom].
// The key, the response and the handler's writes commit together, and a response that
// isn't stored rolls them back. If the commit meets a serialization failure, the handler
// runs again, so it should have no effect outside the transaction.
func TxMiddleware[T any](backend store.TxBackend[T], config Config) func(http.Handler) http.Handler {
	s := backend.Transactions()
	return newMiddleware(s.Store, config, func(ctx context.Context, call store.Call, run work) (store.Result[[]byte], error) {
		if call.Key == "" { // The handler still needs its transaction.
			call.Key, call.Retention = store.NewKey(), time.Minute
		}
		return store.DoTx(ctx, s, call, func(ctx context.Context, tx T) ([]byte, error) {
			return run(context.WithValue(ctx, txKey{}, tx))
		})
	})
}

// TxFrom returns the transaction in which a handler runs, given its request's context.
// T is the store's type of transaction, such as pgx.Tx or *sql.Tx.
func TxFrom[T any](ctx context.Context) (T, bool) {
	tx, ok := ctx.Value(txKey{}).(T)
	return tx, ok
}

type txKey struct{}

// work runs the handler, and returns its response as it is stored.
type work = func(context.Context) ([]byte, error)

// A doFunc is store.Do or store.DoTx. Its result has a Value only if the work stands.
type doFunc func(context.Context, store.Call, work) (store.Result[[]byte], error)

type handler struct {
	*Config
	store *store.Store
	do    doFunc
	next  http.Handler
}

func newMiddleware(s *store.Store, config Config, do doFunc) func(http.Handler) http.Handler {
	complete := config.mustComplete()
	return func(next http.Handler) http.Handler { return &handler{complete, s, do, next} }
}

var errNotFinal = errors.New("the handler answered")

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		h.next.ServeHTTP(w, r)
		return
	}
	call, body, refusal := h.readCall(w, r)
	if refusal != nil {
		refusal.write(w, h.Docs)
		return
	}
	timeout := h.Timeout
	if deadline, ok := r.Context().Deadline(); ok {
		timeout = min(timeout, time.Until(deadline))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), timeout)
	defer cancel()

	var own *response // of the handler's last run
	result, err := h.do(ctx, call, func(ctx context.Context) ([]byte, error) {
		own = &response{header: w.Header().Clone()}
		request := r.WithContext(ctx)
		request.Body = io.NopCloser(bytes.NewReader(body))
		defer func() {
			if form := request.MultipartForm; form != nil && form != r.MultipartForm {
				_ = form.RemoveAll() // The server removes only the files of its own request.
			}
		}()
		h.next.ServeHTTP(own, request)
		if own.WriteHeader(http.StatusOK); !own.final() {
			return nil, fmt.Errorf("%w %d", errNotFinal, own.status)
		}
		return own.encode(w.Header()), nil
	})

	if answer, refusal := h.answer(own, result, err); refusal != nil {
		refusal.write(w, h.Docs)
	} else {
		answer.send(w)
	}
}

// answer decides what the client gets.
func (h *handler) answer(own *response, result store.Result[[]byte], err error) (*response, *problem) {
	switch {
	case result.Replayed:
		var stored *response
		if err == nil {
			stored, err = decodeResponse(result.Value)
		}
		if err != nil {
			return nil, &responseLost
		}
		stored.header.Set(ReplayedHeader, "true")
		return stored, nil
	case err == nil, errors.Is(err, errNotFinal):
		return own, nil
	case errors.Is(err, store.ErrBusy):
		return nil, &keyBusy
	case errors.Is(err, store.ErrMismatch):
		return nil, &keyReused
	case errors.Is(err, store.ErrTxSpoiled) && own != nil && own.status >= http.StatusBadRequest:
		return own, nil // It turned a failed statement, such as a unique violation, into a refusal.
	}

	log := h.store.Options().Logger
	switch {
	case result.Value != nil:
		log.Warn("semel: a response is sent, but could not be kept for a retry", "consumer", h.Name, "error", err)
		return own, nil
	case errors.Is(err, store.ErrTxSpoiled):
		log.Error("semel: a handler reported success, but its transaction can't commit", "consumer", h.Name, "error", err)
		return nil, &notCommitted
	}
	log.Warn("semel: a request could not be recorded", "consumer", h.Name, "error", err)
	return nil, &storeDown
}

package store_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, testenv.IgnoreServers()...) }

// A rig is one process's Store, with a link to the records that can be broken.
type rig struct {
	*store.Store
	link *faulty.Driver
}

func newRig(t *testing.T, records *memory.Driver) rig {
	link := faulty.Wrap(records)
	s := store.New(link, store.Options{Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return rig{s, link}
}

func request(key string) store.Request {
	return store.Request{Scope: store.Scope{Name: "billing", Topic: "payments"}, Key: key}
}

func (r rig) acquire(t *testing.T, key string) *store.Claim {
	t.Helper()
	answer, err := r.Claim(t.Context(), request(key))
	require.NoError(t, err)
	require.Equal(t, store.Acquired, answer.Status)
	return answer.Claim
}

// Package steps takes keys through a store, for the drivers' own tests.
package steps

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

// Key returns a request for the key with that number.
func Key(i int) store.Request { return store.Request{Key: strconv.Itoa(i)} }

// Claim asks for a key, and requires that answer. The claim is nil unless it was acquired.
func Claim(t *testing.T, s *store.Store, req store.Request, want store.Status) *store.Claim {
	t.Helper()
	answer, err := s.Claim(t.Context(), req)
	require.NoError(t, err)
	require.Equal(t, want, answer.Status)
	return answer.Claim
}

// Finish acquires a key and commits it.
func Finish(t *testing.T, s *store.Store, req store.Request) {
	t.Helper()
	_, err := s.Commit(t.Context(), Claim(t, s, req, store.Acquired), nil)
	require.NoError(t, err)
}

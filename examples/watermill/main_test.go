package main

import (
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheDeduplicatorLosesPayments(t *testing.T) {
	var out strings.Builder
	require.NoError(t, compare(&out))
	assert.Contains(t, out.String(), "Deduplicator:\n1000 payments, 50 lost, 0 doubled\n")
	assert.True(t, strings.HasSuffix(out.String(), "semel:\n1000 payments, 0 lost, 0 doubled\n"), out.String())
}

func TestTheAuditSeesDoubles(t *testing.T) {
	book := new(book)
	require.NoError(t, deliver(func(h message.HandlerFunc) message.HandlerFunc { return h }, book.pay))
	assert.Equal(t, "1000 payments, 0 lost, 143 doubled", book.audit())
}

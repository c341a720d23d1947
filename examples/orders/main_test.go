package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachOrderThatIsTakenIsBilledAndShippedOnce(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))
	assert.Contains(t, out.String(), "Charged 180 cards.")
	assert.Regexp(t, `shop +20 +180 +0 +0\nbilling +26 +180 +0 +0\nshipping +26 +180 +0 +0\n`, out.String())
}

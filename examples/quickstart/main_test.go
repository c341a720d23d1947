package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSemelAloneLosesNothingAndDoublesNothing(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))
	assert.Regexp(t, `no dedup +50 +0 +142\n`, out.String())
	assert.Regexp(t, `mark before handling +50 +50 +0\n`, out.String())
	assert.Regexp(t, `semel +50 +0 +0\n`, out.String())
	assert.Regexp(t, `\n1000 payments, 0 lost, 0 doubled\n$`, out.String())
}

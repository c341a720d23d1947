package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPassingTestsAndPackagesWithoutTestsAreQuiet(t *testing.T) {
	var out strings.Builder
	require.NoError(t, report(strings.NewReader(`
		{"Action":"output","Package":"a","Test":"TestA","Output":"chatter\n"}
		{"Action":"pass","Package":"a","Test":"TestA"}
		{"Action":"output","Package":"a","Output":"ok a\n"}
		{"Action":"pass","Package":"a"}
		{"Action":"skip","Package":"b"}`), &out))
	assert.Equal(t, "ok a\n1 tests passed\n", out.String())
}

func TestASkippedTestIsAFailure(t *testing.T) {
	var out strings.Builder
	err := report(strings.NewReader(`
		{"Action":"output","Package":"a","Test":"TestA","Output":"no server\n"}
		{"Action":"skip","Package":"a","Test":"TestA"}`), &out)
	require.ErrorContains(t, err, "skip: a TestA")
	assert.Contains(t, out.String(), "no server")
}

func TestATestThatWasCutShortShowsItsOutput(t *testing.T) {
	var out strings.Builder
	err := report(strings.NewReader(`
		{"Action":"output","Package":"a","Test":"TestA","Output":"panic: test timed out\n"}
		{"Action":"fail","Package":"a"}`), &out)
	require.ErrorContains(t, err, "a failed")
	assert.Contains(t, out.String(), "panic: test timed out")
}

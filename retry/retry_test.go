package retry_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/retry"
)

const forever = time.Duration(math.MaxInt64)

func TestDefaultBackoffDoublesUpToThirtySeconds(t *testing.T) {
	policy := retry.Policy{NoJitter: true}
	for failed, want := range map[int]time.Duration{
		0: 200 * time.Millisecond, 1: 200 * time.Millisecond, 2: 400 * time.Millisecond,
		8: 25600 * time.Millisecond, 9: 30 * time.Second, math.MaxInt: 30 * time.Second,
	} {
		assert.Equal(t, want, policy.Backoff(failed), "after %d failures", failed)
	}
}

func TestOneBoundMovesTheOthersDefault(t *testing.T) {
	assert.Equal(t, time.Millisecond, retry.Policy{Max: time.Millisecond, NoJitter: true}.Backoff(1))
	assert.Equal(t, time.Hour, retry.Policy{Initial: time.Hour, NoJitter: true}.Backoff(5))
}

func TestJitterSpreadsAroundTheNominalWait(t *testing.T) {
	shortest, longest := forever, time.Duration(0)
	for range 2000 {
		wait := retry.Policy{Initial: time.Second}.Backoff(1)
		shortest, longest = min(shortest, wait), max(longest, wait)
	}
	assert.True(t, 500*time.Millisecond <= shortest && shortest < 600*time.Millisecond, shortest)
	assert.True(t, 1400*time.Millisecond < longest && longest <= 1500*time.Millisecond, longest)
}

func TestAttemptsRunOut(t *testing.T) {
	assert.False(t, retry.Policy{}.Exhausted(9))
	assert.True(t, retry.Policy{}.Exhausted(10))
	assert.True(t, retry.Policy{Attempts: 1}.Exhausted(1))
	assert.False(t, retry.Policy{Attempts: retry.Unlimited}.Exhausted(math.MaxInt))
}

func TestEnvelopeIsTheSumOfWaitsAndTimeouts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		policy := retry.Policy{Attempts: 1 + random.IntN(80), Initial: time.Duration(1 + random.IntN(1e9)), NoJitter: true}
		policy.Max = policy.Initial * time.Duration(1+random.IntN(1000))
		var waits time.Duration
		for failed := 1; !policy.Exhausted(failed); failed++ {
			waits += policy.Backoff(failed)
		}
		work := time.Duration(policy.Attempts) * time.Second
		require.Equal(t, waits+work, policy.Envelope(time.Second), "%+v", policy)
		policy.NoJitter = false
		require.Equal(t, waits*3/2+work, policy.Envelope(time.Second), "%+v", policy)
	}
}

func TestHugeSettingsSaturate(t *testing.T) {
	for _, policy := range []retry.Policy{{Attempts: retry.Unlimited}, {Attempts: math.MaxInt}, {Attempts: 100, Max: forever}} {
		assert.Equal(t, forever, policy.Envelope(time.Second), "%+v", policy)
		assert.Equal(t, forever, retry.Retention(policy, time.Second), "%+v", policy)
		assert.Positive(t, policy.Backoff(math.MaxInt), "%+v", policy)
	}
	assert.Equal(t, forever, retry.Policy{}.Envelope(forever))
}

func TestValidateNamesTheField(t *testing.T) {
	require.NoError(t, retry.Policy{}.Validate())
	require.NoError(t, retry.Policy{Attempts: retry.Unlimited, Initial: time.Hour}.Validate())
	for want, policy := range map[string]retry.Policy{
		"Attempts is -2": {Attempts: -2}, "Initial is -1ns": {Initial: -1}, "Max is -1ns": {Max: -1},
		"longer than Max": {Initial: 2, Max: 1},
	} {
		assert.ErrorContains(t, policy.Validate(), want)
	}
}

func TestMarksSurviveWrappingAndKeepTheCause(t *testing.T) {
	err := fmt.Errorf("charge: %w", retry.Permanent(retry.After(io.EOF, time.Minute)))
	wait, asked := retry.Wait(err)
	assert.True(t, asked)
	assert.Equal(t, time.Minute, wait)
	assert.True(t, retry.IsPermanent(err))
	assert.False(t, retry.IsSnooze(err))
	assert.ErrorIs(t, err, io.EOF)
	assert.EqualError(t, err, "charge: EOF")
}

func TestPlainErrorsAndNilAreUnmarked(t *testing.T) {
	assert.NoError(t, retry.Permanent(nil))
	assert.NoError(t, retry.After(nil, time.Second))
	for _, err := range []error{nil, io.EOF} {
		_, asked := retry.Wait(err)
		assert.False(t, asked || retry.IsPermanent(err) || retry.IsSnooze(err))
	}
}

func TestSnoozeAsksForAWait(t *testing.T) {
	err := errors.Join(io.EOF, retry.Snooze(-time.Second))
	wait, asked := retry.Wait(err)
	assert.True(t, asked && retry.IsSnooze(err))
	assert.Zero(t, wait)
	assert.False(t, retry.IsSnooze(retry.After(err, time.Second)), "the outermost mark counts")
}

func ExampleRetention() {
	// The sender tries once, and five times more, with two seconds for each.
	sender := retry.Policy{Attempts: 6, Initial: 200 * time.Millisecond, NoJitter: true}
	fmt.Println(retry.Retention(sender, 2*time.Second))
	// Output: 1m12.8s
}

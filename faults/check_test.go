package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func second(n int) time.Time { return time.Unix(int64(n), 0) }

// soundEvidence has two payments of one account that ran in order, and one that was refused.
func soundEvidence() *evidence {
	return &evidence{
		Ordered: true, Lanes: true,
		Payments: []payment{{1, "a", ""}, {2, "a", ""}, {3, "b", refused}},
		Sent:     []sending{{1, 0, 0}, {2, 0, 1}, {3, 0, 2}},
		Effects:  []effect{{1, 1, "one", 5, 1, second(10)}, {2, 2, "two", 5, 1, second(11)}},
		Letters:  []letter{{Ref: 3}},
		Commits:  []commit{{0, 1, second(10)}, {0, 3, second(12)}},
	}
}

// rerun has instance 2 run an effect again, with the fence raised by the given amount.
func (e *evidence) rerun(row int, raise int64) {
	again := e.Effects[row]
	again.Seq, again.Instance, again.Fence, again.At = int64(len(e.Effects)+1), 2, again.Fence+raise, second(14)
	e.Effects = append(e.Effects, again)
}

func (e *evidence) hit(kind faultKind, victim, at int) {
	e.Faults = append(e.Faults, fault{kind, victim, second(at), second(at)})
}

func TestSoundEvidencePasses(t *testing.T) {
	e := soundEvidence()
	e.rerun(1, 1)
	e.hit(kill, 1, 11)
	v := check(e)
	assert.Empty(t, v.violations)
	assert.Equal(t, map[faultKind]int{kill: 1}, v.repeats)
}

func TestEachBrokenPromiseIsFound(t *testing.T) {
	for name, c := range map[string]struct {
		want  promise
		spoil func(*evidence)
	}{
		"a payment vanishes":              {nothingLost, func(e *evidence) { e.Effects = e.Effects[:1] }},
		"a dead letter vanishes":          {nothingLost, func(e *evidence) { e.Letters = nil }},
		"a healthy payment is a letter":   {lettersAreDue, func(e *evidence) { e.Letters = append(e.Letters, letter{Ref: 1}) }},
		"an aborted record runs":          {nothingInvented, func(e *evidence) { e.Effects = append(e.Effects, effect{}) }},
		"a failed attempt's write stays":  {nothingInvented, func(e *evidence) { e.Effects = append(e.Effects, effect{Ref: 3}) }},
		"a repeat with no fault":          {nothingDoubled, func(e *evidence) { e.rerun(1, 1) }},
		"a repeat under the same fence":   {nothingDoubled, func(e *evidence) { e.rerun(1, 0); e.hit(kill, 1, 11) }},
		"a repeat with a lower fence":     {nothingDoubled, func(e *evidence) { e.rerun(1, -1); e.hit(kill, 1, 11) }},
		"a repeat after SIGTERM":          {nothingDoubled, func(e *evidence) { e.rerun(1, 1); e.hit(restart, 1, 11) }},
		"a repeat after another's death":  {nothingDoubled, func(e *evidence) { e.rerun(1, 1); e.hit(kill, 3, 11) }},
		"a repeat long before the death":  {nothingDoubled, func(e *evidence) { e.rerun(1, 1); e.hit(kill, 1, 60) }},
		"two repeats in one lane":         {nothingDoubled, func(e *evidence) { e.rerun(0, 1); e.rerun(1, 1); e.hit(kill, 1, 11) }},
		"a repeat in a transaction":       {nothingDoubled, func(e *evidence) { e.Effects[1].Fence = 0; e.rerun(1, 1); e.hit(kill, 1, 11) }},
		"two payments share an ID":        {idsAreStable, func(e *evidence) { e.Effects[1].ID = "one" }},
		"a repeat has a new ID":           {idsAreStable, func(e *evidence) { e.rerun(1, 1); e.hit(kill, 1, 11); e.Effects[2].ID = "new" }},
		"an account's payments swap":      {orderHolds, func(e *evidence) { e.Effects[0].Seq = 9 }},
		"the broker's order is not kept":  {orderHolds, func(e *evidence) { e.Stored = []int{2, 1, 2, 3} }},
		"an offset goes back":             {offsetsRise, func(e *evidence) { e.Commits = append(e.Commits, commit{0, 2, second(13)}) }},
		"an offset is ahead of an effect": {offsetsWait, func(e *evidence) { e.Commits[0].Offset = 2 }},
	} {
		t.Run(name, func(t *testing.T) {
			e := soundEvidence()
			c.spoil(e)
			if found := check(e).violations; assert.Len(t, found, 1) {
				assert.Equal(t, c.want, found[0].Promise)
			}
		})
	}
}

func TestAFailureGivesItsSeedAndTheHistoryOfItsKey(t *testing.T) {
	e := soundEvidence()
	e.rerun(1, 1)
	r := result{seed: 42, evidence: e, verdict: check(e)}
	assert.False(t, r.passed())
	for _, want := range []string{"seed 42", "payment-2", "offset 1", "on instance 1, fence 5", "on instance 2, fence 6"} {
		assert.Contains(t, r.failure(), want)
	}
}

func TestAControlThatIsNotCaughtFailsTheRun(t *testing.T) {
	e := soundEvidence()
	r := result{plan: plan{combination: combination{Mode: modeMarkFirst}}, evidence: e, verdict: check(e)}
	assert.False(t, r.passed())
}

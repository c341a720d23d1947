package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// evidence is all that the checker sees: what the harness did, and what it then read from the
// ledger, the dead letters and the broker. None of it is semel's own account.
type evidence struct {
	Payments []payment // in order of Ref
	Sent     []sending
	Faults   []fault
	Effects  []effect // in order of Seq
	Letters  []letter
	Commits  []commit
	// Stored has the Ref of each message in the broker's order, where the producer's resends can change that.
	Stored []int
	// Ordered is set where each account's order must hold.
	Ordered bool
	// Lanes is set where an instance handles an account's payments one at a time.
	Lanes bool
}

type letter struct {
	Ref   int
	Cause string
}

type promise string

const (
	nothingLost     promise = "lost"
	nothingDoubled  promise = "doubled"
	nothingInvented promise = "invented"
	lettersAreDue   promise = "wrong dead letter"
	idsAreStable    promise = "wrong ID"
	orderHolds      promise = "out of order"
	offsetsRise     promise = "offset went back"
	offsetsWait     promise = "offset passed unfinished work"
)

type violation struct {
	Promise promise
	Ref     int // zero if it concerns no payment
	Detail  string
}

type verdict struct {
	violations []violation
	// repeats counts the effects that ran again under a lease, by the fault that explains it.
	repeats map[faultKind]int
}

func (v *verdict) count(p promise) int {
	n := 0
	for _, violation := range v.violations {
		if violation.Promise == p {
			n++
		}
	}
	return n
}

type checker struct {
	*evidence
	verdict
	effectsOf map[int][]effect
	dead      map[int]bool
	// excused holds each account in which a fault has explained one instance's repeat.
	excused map[excuse]bool
}

type excuse struct {
	fault, instance int
	account         string
}

func check(e *evidence) verdict {
	c := &checker{e, verdict{repeats: map[faultKind]int{}}, map[int][]effect{}, map[int]bool{}, map[excuse]bool{}}
	for _, effect := range e.Effects {
		if c.wasSent(effect.Ref) {
			c.effectsOf[effect.Ref] = append(c.effectsOf[effect.Ref], effect)
		}
	}
	for _, l := range e.Letters {
		c.dead[l.Ref] = c.wasSent(l.Ref)
	}
	for _, p := range e.Payments {
		c.checkOutcome(p)
		c.checkRepeats(p)
	}
	c.checkIDs()
	if e.Ordered {
		c.checkOrder()
		c.checkOffsets()
	}
	return c.verdict
}

func (c *checker) report(p promise, ref int, format string, args ...any) {
	c.violations = append(c.violations, violation{p, ref, fmt.Sprintf(format, args...)})
}

func (c *checker) wasSent(ref int) bool {
	sent := 1 <= ref && ref <= len(c.Payments)
	if !sent {
		c.report(nothingInvented, 0, "payment %d was aborted or never sent, and reached the consumer", ref)
	}
	return sent
}

func (c *checker) checkOutcome(p payment) {
	paid := len(c.effectsOf[p.Ref]) > 0
	switch {
	case !paid && !c.dead[p.Ref]:
		c.report(nothingLost, p.Ref, "it is in neither the ledger nor the dead letters")
	case !p.doomed() && c.dead[p.Ref]:
		c.report(lettersAreDue, p.Ref, "its handler would have succeeded")
	case p.doomed() && paid:
		c.report(nothingInvented, p.Ref, "the write of a failed attempt was kept")
	}
}

// checkRepeats wants a fault on the earlier holder for each repeat. A transaction has no fence,
// so there a repeat is never explained.
func (c *checker) checkRepeats(p payment) {
	runs := slices.SortedStableFunc(slices.Values(c.effectsOf[p.Ref]), func(a, b effect) int { return cmp.Compare(a.Fence, b.Fence) })
	for i := 1; i < len(runs); i++ {
		earlier := runs[i-1]
		if earlier.Fence == runs[i].Fence || earlier.Fence == 0 {
			c.report(nothingDoubled, p.Ref, "it ran twice with no rising fence between the runs")
		} else if kind, ok := c.explain(p, earlier); ok {
			c.repeats[kind]++
		} else {
			c.report(nothingDoubled, p.Ref, "no fault on instance %d explains why it ran again", earlier.Instance)
		}
	}
}

// explain finds a fault that could have kept the holder from committing this effect. A fault
// explains one repeat in each of an instance's lanes, because only a lane's head is in hand.
func (c *checker) explain(p payment, e effect) (faultKind, bool) {
	for i, f := range c.Faults {
		cutsOff := slices.Contains([]faultKind{kill, freeze, storeCrash, storeCut, storeDrop}, f.Kind)
		onHolder := f.Victim == e.Instance || f.Victim == everyone
		meanwhile := e.At.After(f.Start.Add(-lease)) && e.At.Before(f.End.Add(lease))
		once := excuse{i, e.Instance, p.Account}
		if cutsOff && onHolder && meanwhile && !c.excused[once] {
			c.excused[once] = c.Lanes
			return f.Kind, true
		}
	}
	return "", false
}

// checkIDs plays a downstream that drops an ID it has seen. It must keep each payment once.
func (c *checker) checkIDs() {
	owner := map[string]int{}
	for _, p := range c.Payments {
		kept := 0
		for _, e := range c.effectsOf[p.Ref] {
			if _, seen := owner[e.ID]; !seen {
				owner[e.ID] = p.Ref
				kept++
			}
		}
		if len(c.effectsOf[p.Ref]) > 0 && kept != 1 {
			c.report(idsAreStable, p.Ref, "a downstream that honours the ID would apply it %d times", kept)
		}
	}
}

// checkOrder looks at first effects, since a holder that was cut off may repeat one late.
func (c *checker) checkOrder() {
	position := map[int]int{}
	for i, ref := range slices.Backward(c.Stored) {
		position[ref] = i
	}
	previous := map[string]effect{}
	byFirstCopy := func(a, b payment) int { return cmp.Compare(position[a.Ref], position[b.Ref]) }
	for _, p := range slices.SortedStableFunc(slices.Values(c.Payments), byFirstCopy) {
		if len(c.effectsOf[p.Ref]) == 0 {
			continue
		}
		first := c.effectsOf[p.Ref][0]
		if before := previous[p.Account]; first.Seq < before.Seq {
			c.report(orderHolds, p.Ref, "it ran before payment %d of the same account", before.Ref)
		}
		previous[p.Account] = first
	}
}

func (c *checker) checkOffsets() {
	rising := map[int32][]commit{}
	for _, seen := range c.Commits {
		earlier := rising[seen.Partition]
		if n := len(earlier); n > 0 && seen.Offset < earlier[n-1].Offset {
			c.report(offsetsRise, 0, "partition %d went from %d to %d at %s", seen.Partition, earlier[n-1].Offset, seen.Offset, clock(seen.At))
			continue
		}
		rising[seen.Partition] = append(earlier, seen)
	}
	for _, s := range c.Sent {
		commits, effects := rising[s.Partition], c.effectsOf[s.Ref]
		past, _ := slices.BinarySearchFunc(commits, s.Offset+1, func(c commit, offset int64) int { return cmp.Compare(c.Offset, offset) })
		if past == len(commits) {
			continue
		}
		inTime := func(e effect) bool { return !e.At.After(commits[past].At) }
		if len(effects) > 0 && !slices.ContainsFunc(effects, inTime) {
			c.report(offsetsWait, s.Ref, "partition %d was at %d by %s", s.Partition, commits[past].Offset, clock(commits[past].At))
		}
	}
}

func clock(t time.Time) string { return t.Format("15:04:05.000") }

package storetest

import (
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/semel-go/semel/store"
)

type verb uint8

const (
	verbClaim verb = iota
	verbCommit
	verbRelease
)

// A step is one call on a key, with what came of it.
type step struct {
	verb verb
	// holder names the claim, and is the result that it commits.
	holder string
	// lapses is the earliest time at which this claim can lapse, and returned is
	// when the call did. Both count from the start of the race.
	lapses, returned time.Duration

	// status is a claim's answer. For a commit it is Done, or Busy if the lease was lost.
	status store.Status
	result string
	fence  uint64
}

// A keyState is one key as a sequential store would hold it.
type keyState struct {
	holder string // empty when the key is free or done
	lapses time.Duration
	fence  uint64
	result string // empty until the key is done
}

// keyModel is the state table. Renewals go unseen, so a claim that is old enough
// may have lapsed or not.
var keyModel = porcupine.Model{
	Init: func() any { return keyState{} },
	Step: func(state, input, _ any) (bool, any) {
		return state.(keyState).after(input.(step))
	},
}

// after reports whether s is possible in this state, and what follows from it.
func (k keyState) after(s step) (bool, keyState) {
	heldByOther := k.holder != "" && k.holder != s.holder
	open := !heldByOther || s.returned >= k.lapses
	switch {
	case s.verb == verbRelease:
		if k.holder == s.holder {
			k.holder = ""
		}
		return true, k
	case k.result != "":
		return s.status == store.Done && s.result == k.result, k
	case s.status == store.Busy:
		return heldByOther, k
	case s.verb == verbCommit:
		return open && s.status == store.Done && s.result == s.holder, keyState{result: s.holder}
	}
	return open && s.status == store.Acquired && s.fence > k.fence, keyState{holder: s.holder, lapses: s.lapses, fence: s.fence}
}

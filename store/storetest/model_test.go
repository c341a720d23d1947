package storetest

import (
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/store"
)

func TestModelRejectsWhatAStoreMustNotDo(t *testing.T) {
	held := step{verb: verbClaim, holder: "a", status: store.Acquired, fence: 1, lapses: 100}
	taken := step{verb: verbClaim, holder: "b", status: store.Acquired, fence: 2, returned: 100, lapses: 200}
	committed := step{verb: verbCommit, holder: "a", status: store.Done, result: "a"}
	linearizable := func(steps ...step) bool {
		var history []porcupine.Operation
		for i, s := range steps {
			history = append(history, porcupine.Operation{Input: s, Call: int64(2 * i), Return: int64(2*i + 1)})
		}
		return porcupine.CheckOperations(keyModel, history)
	}

	assert.True(t, linearizable(held, committed))
	assert.True(t, linearizable(held, taken, step{verb: verbCommit, holder: "a", status: store.Busy}))
	for name, steps := range map[string][]step{
		"two live holders":      {held, {holder: "b", status: store.Acquired, fence: 2, returned: 99}},
		"a fence that stands":   {held, {holder: "b", status: store.Acquired, fence: 1, returned: 100}},
		"a done key acquired":   {held, committed, taken},
		"a stale commit":        {held, taken, committed},
		"done before a commit":  {held, {holder: "b", status: store.Done}},
		"another result":        {held, committed, {holder: "b", status: store.Done, result: "b"}},
		"busy after a release":  {held, {verb: verbRelease, holder: "a"}, {holder: "b", status: store.Busy}},
		"a stale release frees": {held, taken, {verb: verbRelease, holder: "a"}, {holder: "c", status: store.Acquired, fence: 3}},
	} {
		assert.False(t, linearizable(steps...), name)
	}
}

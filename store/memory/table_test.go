package memory

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

func TestTableAgreesWithAMapAndBoundsItsWaste(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	var actual table
	model := map[store.ID][]byte{}
	for step := range 30_000 {
		n := random.IntN(700)
		id := store.ID{byte(n), byte(n >> 8)}
		held := actual.find(id)
		require.Equal(t, model[id] != nil, held != nil)
		if held == nil {
			held = actual.add(id)
		} else if require.True(t, bytes.Equal(model[id], actual.data(held))); random.IntN(3) == 0 {
			actual.remove(held)
			delete(model, id)
			continue
		}
		for range 1 + random.IntN(2) {
			size := []int{20, 200, 200, 200, 3 * chunkBytes}[random.IntN(5)]
			model[id] = bytes.Repeat([]byte{byte(step)}, 1+random.IntN(size))
			held.revision = 1
			actual.setData(held, model[id])
		}
		actual.tidy()
	}

	live, taken, count := 0, 0, 0
	for held := range actual.all() {
		require.Equal(t, model[held.id], actual.data(held))
		live, count = live+int(held.size), count+1
	}
	for _, chunk := range actual.chunks[:len(actual.chunks)-1] {
		taken += cap(chunk)
	}
	require.Len(t, model, count)
	require.LessOrEqual(t, taken, 2*live+chunkBytes)

	for held := range actual.all() {
		actual.remove(held)
	}
	actual.tidy()
	require.Zero(t, actual)
}

func TestIndexTellsApartIDsWithOneHash(t *testing.T) {
	t.Parallel()
	var x index
	for n := range uint32(500) {
		x.add(cell{hash: 1 + n%2, slot: n})
	}
	found := map[uint32]bool{}
	for n := range x.candidates(2) {
		require.EqualValues(t, 1, n%2)
		found[n] = true
	}
	require.Len(t, found, 250)
}

package status_test

import (
	"context"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/internal/status"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

// unscannable stands for a store that is too large to read through.
type unscannable struct{ store.Driver }

func (unscannable) Scan(context.Context, []byte) iter.Seq2[store.Entry, error] {
	panic("the store was scanned")
}

func newStore(t *testing.T) *store.Store {
	s := store.New(unscannable{memory.NewDriver()}, store.Options{PurgeEvery: -1})
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func TestInstancesComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ctx := newStore(t), t.Context()
		states := func() map[string]status.State {
			instances, err := status.Instances(ctx, s, "billing")
			require.NoError(t, err)
			states := map[string]status.State{}
			for _, i := range instances {
				states[i.Instance] = i.State
			}
			return states
		}
		consumers := func() []string {
			names, err := status.Consumers(ctx, s)
			require.NoError(t, err)
			return names
		}
		writers := map[string]*status.Writer{}
		write := func(instance string) {
			assert.NoError(t, writers[instance].Write(ctx, status.Report{Instance: instance, State: status.Running}))
		}
		for instance, consumer := range map[string]string{"stays": "billing", "stops": "billing", "dies": "billing", "other": "audit\xff"} {
			writers[instance] = status.NewWriter(s, consumer)
		}
		for instance := range writers {
			go write(instance)
		}
		synctest.Wait()
		assert.Equal(t, []string{"audit\xff", "billing"}, consumers())
		assert.Len(t, states(), 3)

		require.NoError(t, writers["stops"].Leave(ctx))
		time.Sleep(status.GoneAfter + time.Second)
		write("stays")
		assert.Equal(t, map[string]status.State{"stays": status.Running, "dies": status.Gone}, states())

		time.Sleep(8 * 24 * time.Hour)
		write("stays")
		assert.Equal(t, map[string]status.State{"stays": status.Running}, states())
		assert.Equal(t, []string{"billing"}, consumers())

		write("dies") // It was only frozen.
		assert.Len(t, states(), 2)
	})
}

func TestVersionOneIsReadAndDamageIsPassedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		put := func(kind, key, value string) {
			note := notes.Note{Store: s, Consumer: "billing", Kind: kind, Key: key, Keep: time.Hour}
			require.NoError(t, note.Update(t.Context(), func([]byte) []byte { return []byte(value) }))
		}
		put("instances.1", "", `["YQ==","Yg==","Yw=="]`) // a, b and c
		put("report.1", "a", `{"instance":"h:1","state":"outage","why":"w","waiting":7,"held":2,"later":1,"oldest":{"position":"p/0/1","seconds":3}}`)
		put("report.1", "b", `{"instance":`)
		time.Sleep(time.Second)

		instances, err := status.Instances(t.Context(), s, "billing")
		require.NoError(t, err)
		assert.Equal(t, []status.Instance{{ReportSeconds: 1, Report: status.Report{
			Instance: "h:1", State: status.Outage, Why: "w", Waiting: 7, Held: 2, Oldest: &status.Message{Position: "p/0/1", Seconds: 4},
		}}}, instances)
	})
}

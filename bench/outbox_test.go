package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
)

// The Forwarder is left out: it waits for the transactions of every other test on the shared server.
func TestBothRelaysDeliverEveryEvent(t *testing.T) {
	testenv.RequireServers(t)
	t.Setenv(envNATS, testenv.NATS(t))
	lab := newLab(options{})
	defer func() { require.NoError(t, lab.close()) }()
	drain := setup{workload: of(100), outbox: outboxSetup{work: drainsBacklog, batchedRelay: true}, tuning: tuning{1, 64, time.Millisecond}}.withDefaults()
	chain := setup{workload: of(100), mode: inSharedTx, outbox: outboxSetup{work: chains}}.withDefaults()
	for _, side := range []side{{drain, semel}, drain.baseline(), {chain, semel}} {
		figures, err := lab.run(t.Context(), side, "")
		require.NoError(t, err)
		assert.Positive(t, figures[perSecond])
	}
}

package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheDemoHasAStuckAccountAndDeadLetters(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	go func() { out.CloseWithError(run(ctx, out)) }()
	lines := bufio.NewReader(printed)
	defer func() {
		stop()
		_, _ = io.Copy(io.Discard, lines) // It ends with run.
	}()
	line, err := lines.ReadString('\n')
	require.NoError(t, err)
	url := strings.TrimSpace(line[strings.Index(line, "http"):])

	for path, want := range map[string]string{
		"api/consumers": "locked for an audit", "api/letters?consumer=billing": "the card was declined", "api/outboxes": `"backlog":`,
	} {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			response, err := http.Get(url + path)
			require.NoError(c, err)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			require.NoError(c, err)
			assert.Contains(c, string(body), want)
		}, time.Minute, 100*time.Millisecond)
	}
}

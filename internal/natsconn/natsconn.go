// Package natsconn moves a NATS connection away from a server that hangs.
package natsconn

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/semel-go/semel/internal/backoff"
)

// Watch pings the server until ctx ends, and reconnects when a ping goes unanswered
// for a third of the lease. By default the client takes six minutes to give up on a
// server that keeps its socket open.
func Watch(ctx context.Context, conn *nats.Conn, lease time.Duration) {
	patience := min(max(lease/3, 2*time.Second), 10*time.Second)
	for backoff.Sleep(ctx, patience/2) {
		if !conn.IsConnected() {
			continue
		}
		reconnects := conn.Stats().Reconnects
		ping, cancel := context.WithTimeout(ctx, patience)
		err := conn.FlushWithContext(ping)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && conn.IsConnected() && conn.Stats().Reconnects == reconnects {
			_ = conn.ForceReconnect() // it fails only on a connection that is closed
		}
	}
}

// Package embedded runs a broker inside an example's process, so that nothing need be installed.
package embedded

import (
	"context"
	"errors"
	"os"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// JetStream starts a server with no port, and creates a stream for the subjects.
func JetStream(ctx context.Context, stream string, subjects ...string) (_ jetstream.JetStream, stop func(), err error) {
	dir, err := os.MkdirTemp("", "semel-example-")
	if err != nil {
		return nil, nil, err
	}
	broker, err := server.NewServer(&server.Options{JetStream: true, StoreDir: dir, DontListen: true, NoSigs: true})
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(dir))
	}
	broker.Start()
	var conn *nats.Conn
	stop = func() {
		conn.Close()
		broker.Shutdown()
		broker.WaitForShutdown()
		_ = os.RemoveAll(dir)
	}
	conn, err = nats.Connect("", nats.InProcessServer(broker))
	var js jetstream.JetStream
	if err == nil {
		js, err = jetstream.New(conn)
	}
	if err == nil {
		_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: stream, Subjects: subjects})
	}
	if err != nil {
		stop()
		return nil, nil, err
	}
	return js, stop, nil
}

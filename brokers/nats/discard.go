package nats

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/consumer"
)

const (
	// callsAtOnce stays far below the length of the server's queue of API requests.
	callsAtOnce = 64
	// A purge by subject goes through the whole stream, and through about this
	// much of it in the time of one delete.
	messagesPerDelete, bytesPerDelete = 32, 32 << 10
)

// A letterPosition is where a letter was listed.
type letterPosition struct {
	// created tells the stream from a later one of its name, whose sequences start again.
	created  time.Time
	sequence uint64
}

func (d *deadLetters) Discard(ctx context.Context, letters []*consumer.Letter) error {
	if err := checkIDs(letters); err != nil {
		return fmt.Errorf("nats: %w", err)
	}
	if err := d.discard(ctx, letters); err != nil {
		return fmt.Errorf("nats: remove dead letters from stream %q: %w", d.stream.config.Name, err)
	}
	return nil
}

func (d *deadLetters) discard(ctx context.Context, letters []*consumer.Letter) error {
	stream, err := d.stream.info(ctx)
	if err != nil {
		return err
	}
	sequences, unlisted := d.takePositions(letters, stream.Created)
	if run := oldestRun(sequences, stream.State); len(run) > 0 {
		if err := d.stream.purgeLettersThrough(ctx, run[len(run)-1]); err != nil {
			return err
		}
		sequences = sequences[len(run):]
	}

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(callsAtOnce)
	for _, sequence := range sequences {
		group.Go(func() error { return d.stream.remove(ctx, sequence) })
	}
	for _, id := range unlisted {
		group.Go(func() error { return d.stream.purge(ctx, id) })
	}
	return group.Wait()
}

// takePositions returns, in order, the sequences of the letters that have a position in
// the stream that was created then, and the IDs of the others.
func (d *deadLetters) takePositions(letters []*consumer.Letter, created time.Time) (sequences []uint64, unlisted []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range letters {
		if p, ok := d.positions[l.ID]; ok && p.created.Equal(created) {
			sequences = append(sequences, p.sequence)
		} else {
			unlisted = append(unlisted, l.ID)
		}
		delete(d.positions, l.ID)
	}
	slices.Sort(sequences)
	return sequences, unlisted
}

// oldestRun returns the leading sequences if one purge can remove them and nothing
// else, and is the cheaper way. It can when the stream holds nothing before them
// and they leave none out, since whatever arrives later comes after them.
func oldestRun(sequences []uint64, stream jetstream.StreamState) []uint64 {
	var n uint64
	for n < uint64(len(sequences)) && sequences[n] == stream.FirstSeq+n {
		n++
	}
	if n < callsAtOnce || stream.Msgs > n*messagesPerDelete || stream.Bytes > n*bytesPerDelete {
		return nil
	}
	return sequences[:n]
}

package migration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
)

var quiet = slog.New(slog.DiscardHandler)

// A rig is a topic under load, and a ledger with no unique constraint.
type rig struct {
	*testing.T
	service
	brokers []string
	topic   string
	client  *kgo.Client

	sent, resent, tries atomic.Int64
	// stuck is the payment that fails for now.
	stuck atomic.Value
	// byNew has the payments that semel booked, and cameBack counts the first copies of
	// those that an old reader was given: what a bare rollback would have doubled.
	byNew    sync.Map
	cameBack atomic.Int64
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, brokers: testenv.Kafka(t), topic: testenv.Name(t)}
	r.name = r.topic
	var err error
	r.client, err = kgo.NewClient(kgo.SeedBrokers(r.brokers...), kgo.DefaultProduceTopic(r.topic))
	require.NoError(t, err)
	t.Cleanup(r.client.Close)
	_, err = kadm.NewClient(r.client).CreateTopic(t.Context(), 4, -1, nil, r.topic)
	require.NoError(t, err)

	r.db, err = postgres.Open(t.Context(), testenv.Postgres(t), postgres.Options{Store: store.Options{Logger: quiet}})
	require.NoError(t, err)
	t.Cleanup(func() { r.db.Close() })
	_, err = r.db.Pool().Exec(t.Context(), "create table ledger (id text); create table processed_messages (id text primary key)")
	require.NoError(t, err)
	r.book = func(ctx context.Context, tx pgx.Tx, p Payment) error {
		if p.ID == r.stuck.Load() {
			r.tries.Add(1)
			return errors.New("the account is locked")
		}
		if ctx.Value(isNew{}) != nil {
			r.byNew.Store(p.ID, true)
		}
		_, err := tx.Exec(ctx, "insert into ledger values ($1)", p.ID)
		return err
	}
	return r
}

type isNew struct{}

func (r *rig) background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() { cancel(); running.Wait() }
	r.Cleanup(stop)
	return stop
}

func (r *rig) send(id string, headers ...kgo.RecordHeader) {
	record := &kgo.Record{Key: []byte(id), Value: fmt.Appendf(nil, `{"id":%q,"cents":100}`, id), Headers: headers}
	r.client.Produce(context.Background(), record, func(_ *kgo.Record, err error) { assert.NoError(r, err) })
}

// produce sends payments, and resends one in five, of any age. It waits for consumers
// that fall far behind, so that a slow machine gets a lighter load.
func (r *rig) produce(ctx context.Context) {
	random := rand.New(rand.NewPCG(1, 2))
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if booked, _ := r.ledger(); r.sent.Load() > booked+1000 {
			continue
		}
		for range 5 {
			r.send(fmt.Sprint("p", r.sent.Add(1)))
		}
		r.resent.Add(1)
		r.send(fmt.Sprint("p", 1+random.Int64N(r.sent.Load())), kgo.RecordHeader{Key: "resend"})
	}
}

// runOld is the usual loop on kafka-go: fetch, handle until it works, commit.
func (r *rig) runOld(handle func(context.Context, kafkago.Message) error) (stop func(), handled *atomic.Int64) {
	handled = new(atomic.Int64)
	return r.background(func(ctx context.Context) {
		reader := kafkago.NewReader(kafkago.ReaderConfig{
			Brokers: r.brokers, GroupID: r.topic, Topic: r.topic, CommitInterval: 200 * time.Millisecond,
			HeartbeatInterval: 100 * time.Millisecond, JoinGroupBackoff: 100 * time.Millisecond, MaxWait: 100 * time.Millisecond,
		})
		defer reader.Close()
		for ctx.Err() == nil {
			record, err := reader.FetchMessage(ctx)
			if err != nil {
				continue
			}
			if _, booked := r.byNew.Load(string(record.Key)); booked && len(record.Headers) == 0 {
				r.cameBack.Add(1)
			}
			for handle(ctx, record) != nil {
				if time.Sleep(50 * time.Millisecond); ctx.Err() != nil {
					return
				}
			}
			handled.Add(1)
			_ = reader.CommitMessages(ctx, record) // The record comes again if this fails.
		}
	}), handled
}

func (r *rig) runNew(handler consumer.Handler) (stop func()) {
	return r.background(func(ctx context.Context) {
		config := r.config()
		config.Logger, config.Lease = quiet, 6*time.Second
		config.Retry = retry.Policy{Attempts: 100_000, Initial: 50 * time.Millisecond, Max: 50 * time.Millisecond}
		source := kafka.NewSource(kafka.Config{Brokers: r.brokers, Topics: []string{r.topic}})
		assert.NoError(r, consumer.Run(context.WithValue(ctx, isNew{}, true), config, source, handler))
	})
}

func (r *rig) ledger() (payments, rows int64) {
	assert.NoError(r, r.db.Pool().QueryRow(context.Background(), "select count(distinct id), count(*) from ledger").Scan(&payments, &rows))
	return payments, rows
}

func (r *rig) bookedByNew() (count int64) {
	for range r.byNew.Range {
		count++
	}
	return count
}

// await waits until count has risen by that much.
func (r *rig) await(what string, count func() int64, more int64) {
	r.Helper()
	goal := count() + more
	require.Eventually(r, func() bool { return count() >= goal }, 2*time.Minute, 20*time.Millisecond, what)
}

// awaitCommitted waits until the group has passed all that was sent. After a rebalance kafka-go
// can commit an old offset over a newer one, and mends that only with a partition's next record,
// so resends keep coming meanwhile.
func (r *rig) awaitCommitted() {
	admin := kadm.NewClient(r.client)
	ends, err := admin.ListEndOffsets(r.Context(), r.topic)
	require.NoError(r, err)
	require.Eventually(r, func() bool {
		r.send(fmt.Sprint("p", 1+r.resent.Add(1)%r.sent.Load()), kgo.RecordHeader{Key: "resend"})
		committed, err := admin.FetchOffsets(r.Context(), r.topic)
		all := err == nil
		ends.Each(func(end kadm.ListedOffset) {
			offset, _ := committed.Lookup(r.topic, end.Partition)
			all = all && offset.At >= end.Offset
		})
		return all
	}, 2*time.Minute, 100*time.Millisecond)
	require.NoError(r, r.client.Flush(r.Context()))
}

func TestTheMoveAndTheWayBackLoseAndDoubleNothing(t *testing.T) {
	for _, team := range []string{"with a table", "with no deduplication"} {
		t.Run(team, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			handleOld, handler := r.oldWithTable, r.newWithTable()
			if team != "with a table" {
				handleOld, handler = r.oldWithKeys, r.newWithKeys()
			}
			stopLoad := r.background(r.produce)

			stopOld1, _ := r.runOld(handleOld)
			stopOld2, handled := r.runOld(handleOld)
			r.await("the old readers work", handled.Load, 100)

			stopOld1()
			stopNew1 := r.runNew(handler)
			r.await("semel works beside an old reader", r.bookedByNew, 100)
			r.await("and the old reader beside semel", handled.Load, 50)
			stopOld2()
			stopNew2 := r.runNew(handler)
			r.await("semel works alone", r.bookedByNew, 200)

			r.stuck.Store("stuck")
			r.send("stuck")
			r.await("a record is in retry", r.tries.Load, 2)
			r.await("semel finishes records beyond it", r.bookedByNew, 400)

			stopNew1()
			r.runOld(handleOld)
			r.await("the record is still in retry", r.tries.Load, 5)
			stopNew2()
			_, handled = r.runOld(handleOld)
			r.stuck.Store("")
			r.await("the old readers work again", handled.Load, 100)

			stopLoad()
			require.NoError(t, r.client.Flush(t.Context()))
			r.awaitCommitted()
			payments, rows := r.ledger()
			t.Logf("%d payments, %d resends; semel booked %d, and %d of those came back to the old readers",
				payments, r.resent.Load(), r.bookedByNew(), r.cameBack.Load())
			assert.Equal(t, r.sent.Load()+1, payments, "some were lost")
			assert.Equal(t, payments, rows, "some were doubled")
			assert.Positive(t, r.cameBack.Load(), "the way back met no record that could have been doubled")
		})
	}
}

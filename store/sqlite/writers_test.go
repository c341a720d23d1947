package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	osexec "os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

const (
	// fileVariable makes the test binary a process that books payments in the file that it names.
	fileVariable  = "SEMEL_TEST_SQLITE_FILE"
	paymentCount  = 80
	createBalance = "create table balance (cents integer); insert into balance values (0)"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(fileVariable); path == "" {
		goleak.VerifyTestMain(m)
	} else if err := bookInFile(path); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// addCent reads and then writes, which fails in a transaction that didn't lock at its start.
func addCent(ctx context.Context, tx *sql.Tx) error {
	var cents int
	if err := tx.QueryRowContext(ctx, "select cents from balance").Scan(&cents); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, "update balance set cents = ?", cents+1)
	return err
}

// consumePayments gives each payment one attempt, and fails if any becomes a dead letter.
func consumePayments(handler consumer.Handler) error {
	broker := membroker.New()
	for ref := range paymentCount {
		broker.Publish(consumer.Message{Headers: consumer.Headers{{Name: "Idempotency-Key", Value: fmt.Sprint(ref)}}})
	}
	config := consumer.Config{Name: "billing", OrderBy: consumer.Unordered, Concurrency: 8, Retry: retry.Policy{Attempts: 1}}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	ran := make(chan error)
	go func() { ran <- consumer.Run(ctx, config, broker, handler) }()
	err := broker.Wait(ctx)
	cancel()
	err = errors.Join(err, <-ran)
	for _, letter := range broker.Letters() {
		err = errors.Join(err, errors.New(letter.Error))
	}
	return err
}

func bookInFile(path string) error {
	db, err := Open(context.Background(), path, Options{Store: quiet})
	if err != nil {
		return err
	}
	defer db.Close()
	return consumePayments(consumer.Tx(db, func(ctx context.Context, tx *sql.Tx, _ *consumer.Message) error { return addCent(ctx, tx) }))
}

func TestProcessesShareAFile(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	plain := openPlain(t, path, createBalance)
	var processes sync.WaitGroup
	for range 3 {
		processes.Go(func() {
			process := osexec.CommandContext(t.Context(), os.Args[0])
			process.Env = append(os.Environ(), fileVariable+"="+path)
			output, err := process.CombinedOutput()
			assert.NoError(t, err, "%s", output)
		})
	}
	processes.Wait()
	require.Equal(t, paymentCount, selectOne[int](t, plain, "select cents from balance"))
}

func TestHandlersUnderALeaseQueueForTheFile(t *testing.T) {
	t.Parallel()
	db := open(t, newPath(t), Options{})
	exec(t, db.Pool(), createBalance)
	require.NoError(t, consumePayments(consumer.Lease(db, func(ctx context.Context, _ *consumer.Message) error {
		if _, err := db.Pool().ExecContext(ctx, "update balance set cents = cents + 1"); err != nil {
			return err
		}
		tx, err := db.Pool().BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		return errors.Join(addCent(ctx, tx), tx.Commit())
	})))
	require.Equal(t, 2*paymentCount, selectOne[int](t, db.Pool(), "select cents from balance"))
}

func TestEndlessTransactionsDoNotStarveRenewals(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	busy, other := open(t, path, Options{}), open(t, path, Options{})
	ctx, stop := context.WithCancel(t.Context())
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer stop()
	for range 3 {
		handlers.Go(func() {
			for ctx.Err() == nil {
				if txn, err := keys.TxOf(busy).Begin(ctx, request(store.NewKey())); err == nil {
					time.Sleep(20 * time.Millisecond) // the handler's work
					txn.Rollback(ctx)
				}
			}
		})
	}

	for _, db := range []*DB{busy, other} {
		answer, err := db.Claim(ctx, request(store.NewKey()))
		require.NoError(t, err)
		require.Equal(t, store.Acquired, answer.Status)
		for range 3 {
			require.NoError(t, db.Extend(ctx, answer.Claim))
		}
	}
}

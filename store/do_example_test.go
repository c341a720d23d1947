package store_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/store/postgres"
)

type Receipt struct {
	Number int `json:"number"`
}

func ExampleDo() {
	ctx, keys, charges := context.Background(), memory.New(), 0
	defer keys.Close()
	charge := func(context.Context, int) (Receipt, error) {
		charges++
		return Receipt{Number: charges}, nil
	}

	const key = "k1"
	for _, cents := range []int{100, 100, 999} {
		call := store.Call{Scope: store.Scope{Name: "shop", Topic: "charge", Tenant: "acme"}, Key: key, Payload: cents}
		result, err := store.Do(ctx, keys, call, func(ctx context.Context) (Receipt, error) { return charge(ctx, cents) })
		fmt.Println(result.Value, result.Replayed, errors.Is(err, store.ErrMismatch))
	}
	// Output:
	// {1} false false
	// {1} true false
	// {0} false true
}

func ExampleDoTx() {
	ctx := context.Background()
	db, err := postgres.Open(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	cents := 100
	call := store.Call{Scope: store.Scope{Name: "shop", Topic: "pay"}, Key: "k1", Payload: cents}
	result, err := store.DoTx(ctx, db, call, func(ctx context.Context, tx pgx.Tx) (r Receipt, err error) {
		err = tx.QueryRow(ctx, "insert into ledger (cents) values ($1) returning seq", cents).Scan(&r.Number)
		return r, err
	})
	fmt.Println(result.Value, result.Replayed, err)
}

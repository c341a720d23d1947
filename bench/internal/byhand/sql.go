package byhand

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"
)

// Both patterns use this table, on PostgreSQL and SQLite alike. Times are Unix milliseconds.
const (
	createKeys = `create table if not exists processed (key text primary key, done boolean not null, at bigint not null)`

	claimKey   = `insert into processed values ($1, false, $2) on conflict do nothing`
	readKey    = `select done, at from processed where key = $1`
	retakeKey  = `update processed set at = $2 where key = $1 and not done and at = $3`
	finishKey  = `update processed set done = true, at = $2 where key = $1`
	releaseKey = `delete from processed where key = $1 and not done`

	recordKey  = `insert into processed values ($1, true, $2) on conflict do nothing`
	recordKeys = `insert into processed select unnest($1::text[]), true, $2 on conflict do nothing`
)

func setUp(ctx context.Context, db DB, queries ...string) error {
	if _, err := db.Exec(ctx, createKeys); err != nil {
		return err
	}
	return db.Prepare(ctx, queries...)
}

// SQLLease is the two-step pattern in SQL: one statement to claim, and one to finish.
func SQLLease(ctx context.Context, db DB) (Guard, error) {
	return twoStep(sqlSteps{db}), setUp(ctx, db, claimKey, readKey, retakeKey, finishKey, releaseKey)
}

type sqlSteps struct{ db DB }

// claim reads a key that is taken, where an upsert would lock its row and so make
// every duplicate wait for the disk.
func (s sqlSteps) claim(ctx context.Context, key string) (status, error) {
	now := time.Now().UnixMilli()
	if inserted, err := s.db.Exec(ctx, claimKey, key, now); err != nil || inserted == 1 {
		return acquired, err
	}
	var finished bool
	var since int64
	switch err := s.db.QueryRow(ctx, readKey, key).Scan(&finished, &since); {
	case errors.Is(err, sql.ErrNoRows):
		return busy, nil
	case err != nil || finished:
		return done, err
	case now-since < lease.Milliseconds():
		return busy, nil
	}
	retaken, err := s.db.Exec(ctx, retakeKey, key, now, since)
	return acquiredIf(retaken == 1), err
}

func (s sqlSteps) finish(ctx context.Context, key string) error {
	_, err := s.db.Exec(ctx, finishKey, key, time.Now().UnixMilli())
	return err
}

func (s sqlSteps) release(ctx context.Context, key string) error {
	_, err := s.db.Exec(ctx, releaseKey, key)
	return err
}

// Inbox is the transactional pattern: begin, insert the key or do nothing, do the
// work, commit. The queries are those that the work runs.
func Inbox(ctx context.Context, db DB, queries ...string) (Guard, error) {
	return func(ctx context.Context, key string, work Work) error {
		return db.InTx(ctx, func(ctx context.Context, tx Tx) error {
			if inserted, err := tx.Exec(ctx, recordKey, key, time.Now().UnixMilli()); err != nil || inserted == 0 {
				return err
			}
			return work(ctx, tx)
		})
	}, setUp(ctx, db, append(queries, recordKey)...)
}

// Mark records keys as done in PostgreSQL, a thousand to a statement, and returns how many were new.
func Mark(ctx context.Context, db DB, keys []string) (int, error) {
	if err := setUp(ctx, db); err != nil {
		return 0, err
	}
	marked := 0
	for chunk := range slices.Chunk(keys, 1000) {
		inserted, err := db.Exec(ctx, recordKeys, chunk, time.Now().UnixMilli())
		if err != nil {
			return marked, err
		}
		marked += int(inserted)
	}
	return marked, nil
}

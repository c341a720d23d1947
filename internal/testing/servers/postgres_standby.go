package servers

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// PostgresStandby is a streaming copy of a server. Stop it, or cut its Link, and a primary that
// waits for it can finish no commit.
type PostgresStandby struct {
	*Postgres
	// Link carries the replication.
	Link *Proxy
}

// StartStandby copies the server, and starts the copy as its standby. The standby is
// asynchronous until [Postgres.WaitForStandby].
func (s *Postgres) StartStandby() (*PostgresStandby, error) {
	backup, err := find("pg_basebackup", postgresDirs...)
	if err != nil {
		return nil, err
	}
	link, err := StartProxy(s.Addr)
	if err != nil {
		return nil, err
	}
	addr := FreeAddr()
	standby, err := newPostgres(s.path, addr, strings.Replace(s.URL, s.Addr, addr, 1), "wal_retrieve_retry_interval=50ms")
	if err == nil {
		err = standby.launch(nil, backup, "-D", "data", "--no-sync", "--checkpoint=fast", "--write-recovery-conf", "--dbname", link.Via(s.URL))
	}
	if err != nil {
		return nil, errors.Join(err, link.Close())
	}
	return &PostgresStandby{standby, link}, nil
}

// WaitForStandby makes the running server wait for a standby at each commit from now on. One
// must be connected.
func (s *Postgres) WaitForStandby() error {
	for _, sql := range []string{"alter system set synchronous_standby_names = '*'", "select pg_reload_conf()"} {
		if err := Exec(context.Background(), s.URL, sql); err != nil {
			return err
		}
	}
	return await(s.exited, func(ctx context.Context) error {
		return Exec(ctx, s.URL, "do $$ begin assert exists (select from pg_stat_replication where sync_state = 'sync'); end $$")
	})
}

// Promote makes the standby a primary, with what it has received.
func (s *PostgresStandby) Promote() error {
	sql := fmt.Sprintf("do $$ begin assert pg_promote(true, %d); end $$", int(startTimeout.Seconds()))
	return Exec(context.Background(), s.URL, sql)
}

// Close ends the standby and its link.
func (s *PostgresStandby) Close() error { return errors.Join(s.Postgres.Close(), s.Link.Close()) }

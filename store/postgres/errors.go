package postgres

import (
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/sqlstore"
)

const (
	codeReadOnly        = "25006"
	codeAborted         = "25P02"
	codeIdleTooLong     = "25P03"
	codeNoSuchStatement = "26000"
	codeNoSuchCursor    = "34000"
	codeSerialization   = "40001"
	codeDeadlock        = "40P01"
	codeNotPermitted    = "42501"
	codeDiskFull        = "53100"
	codeTooManyClients  = "53300"
	codeLockTimeout     = "55P03"
)

var (
	errConnectionLost = errors.New("postgres: the connection was lost")
	errCommitUnclear  = errors.New("postgres: the commit may or may not have landed")
	errReadOnly       = errors.New("postgres: the server is a standby, or default_transaction_read_only is on; connect to the primary")
)

// cures are for the refusals that no retry gets past, by SQLSTATE.
var cures = map[string]string{
	"28000":          "check the user's name, and the server's pg_hba.conf",
	"28P01":          "check the user's name and password",
	"3D000":          "create the database, or correct its name",
	"3F000":          "the schema is gone; restore it from a backup",
	"42P01":          "the table is gone; restore it from a backup, or restart to begin with an empty one",
	"42703":          "the table was altered; restore its columns",
	codeNotPermitted: "grant this role usage on the schema, and select, insert, update and delete on the table",
}

// explain turns the failure of one of our own statements into an error of package store.
func explain(err error) error {
	if err == nil {
		return nil
	}
	switch code := sqlState(err); {
	case cures[code] != "":
		return fmt.Errorf("%w: postgres: %w: %s", store.ErrUnusable, err, cures[code])
	case code == codeDiskFull:
		return fmt.Errorf("%w: postgres: %w", store.ErrFull, err)
	case code == codeTooManyClients:
		return fmt.Errorf("postgres: %w: the server has no connection to spare, and each instance takes up to %d beside its pool for "+
			"transactions (pool_max_conns in the URL, %d by default); lower that, raise the server's max_connections "+
			"or the role's connection limit, or use PgBouncer", err, privateConnections, defaultConnections)
	case errors.Is(err, errConnectionLost), errors.Is(err, errCommitUnclear), errors.Is(err, store.ErrTxSpoiled):
		return err
	}
	return fmt.Errorf("postgres: %w", err)
}

// explainWrite is explain for a statement that waits for the rows that it writes.
func explainWrite(err error) error {
	if sqlState(err) == codeLockTimeout || errors.Is(err, store.ErrLocked) {
		return store.ErrLocked
	}
	return explain(err)
}

// spoiledBy names the handler's mistake, if that is why one of our statements failed.
func spoiledBy(err error) error {
	switch sqlState(err) {
	case codeNoSuchCursor:
		return sqlstore.ErrEnded
	case codeAborted:
		return sqlstore.ErrAborted
	}
	return err
}

// Contended makes it a store.ContendedDriver. A handler meets a lock timeout through NOWAIT too.
func (*driver) Contended(err error) bool {
	code := sqlState(err)
	return code == codeSerialization || code == codeDeadlock || code == codeLockTimeout
}

// Transient doesn't count a bare network error, which may as well come from a handler's other
// calls. A transaction that lost its connection says so when it is checked.
func (d *driver) Transient(err error) bool {
	if d.Contended(err) || errors.Is(err, errConnectionLost) || errors.Is(err, errCommitUnclear) {
		return true
	}
	code := sqlState(err)
	if code == "" {
		_, refused := errors.AsType[*pgconn.ConnectError](err)
		return refused || errors.Is(err, sqldriver.ErrBadConn)
	}
	// Connections, rollbacks, resources, shutdowns and the server's own I/O; then a demoted primary.
	for _, prefix := range [...]string{"08", "40", "53", "57P", "58", codeIdleTooLong, codeReadOnly} {
		if strings.HasPrefix(code, prefix) {
			return true
		}
	}
	return false
}

// unreachable adds the cure to a failure to connect at start.
func unreachable(err error) error {
	if _, failed := errors.AsType[*pgconn.ConnectError](err); failed && sqlState(err) == "" {
		return fmt.Errorf("%w: check that the server is running, and the URL's host, port and sslmode", err)
	}
	return err
}

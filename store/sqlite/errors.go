package sqlite

import (
	"errors"
	"fmt"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/semel-go/semel/store"
)

var errWriterBusy = errors.New("sqlite: another transaction is still writing to the file; in a handler that has one, write through it")

// cures are for the failures that no retry gets past, by result code.
var cures = map[int]string{
	sqlite3.SQLITE_CANTOPEN: "check that the file's directory exists, and that this user may write to both",
	sqlite3.SQLITE_READONLY: "let this user write to the file and its directory",
	sqlite3.SQLITE_PERM:     "let this user write to the file and its directory",
	sqlite3.SQLITE_NOTADB:   "name a SQLite file, or one that doesn't exist yet",
	sqlite3.SQLITE_CORRUPT:  "restore the file from a backup",
}

func resultCode(err error) int {
	const primary = 0xff
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		return failure.Code() & primary
	}
	return sqlite3.SQLITE_OK
}

// explain turns the failure of one of our own statements into an error of package store.
func explain(err error) error {
	switch code := resultCode(err); {
	case code == sqlite3.SQLITE_OK:
		return err
	case cures[code] != "":
		return fmt.Errorf("%w: sqlite: %w: %s", store.ErrUnusable, err, cures[code])
	case code == sqlite3.SQLITE_ERROR && strings.Contains(err.Error(), "no such"):
		return fmt.Errorf("%w: sqlite: %w: the table was dropped or altered; restore it from a backup", store.ErrUnusable, err)
	case code == sqlite3.SQLITE_FULL:
		return fmt.Errorf("%w: sqlite: %w", store.ErrFull, err)
	}
	return fmt.Errorf("sqlite: %w", err)
}

func (*driver) Transient(err error) bool {
	switch resultCode(err) {
	case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_PROTOCOL:
		return true
	}
	return errors.Is(err, errWriterBusy)
}

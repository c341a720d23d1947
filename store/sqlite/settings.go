package sqlite

import (
	"fmt"
	"time"
)

const (
	// patience is the longest that one of the program's own writes waits for the file.
	patience = 30 * time.Second

	// IDs are random, so each key of a batch dirties another page of the index, and a long log
	// lets one checkpoint serve more of them. But a commit that extends the log's file takes
	// longer to sync, so a connection keeps the short log until it writes a batch.
	shortLogPages, longLogPages = 1000, 8000
	batchStatements             = 16
)

// pragmas are how a connection starts.
var pragmas = []string{
	fmt.Sprintf("busy_timeout(%d)", patience.Milliseconds()),
	"synchronous(full)", "fullfsync(1)", "foreign_keys(1)",
	fmt.Sprintf("wal_autocheckpoint(%d)", shortLogPages), "cache_size(-16000)",
}

// A setting is a pragma that a connection changes as it goes. It is parsed at each run,
// which costs as much as an insert, so its value is remembered.
type setting struct {
	name  string
	value int64
}

func (c *conn) set(s *setting, value int64) error {
	if s.value == value {
		return nil
	}
	if err := c.exec(fmt.Sprint("pragma ", s.name, " = ", value)); err != nil {
		return err
	}
	s.value = value
	return nil
}

// doubtSettings comes before a statement that may be a pragma, so that one in a write
// transaction doesn't decide how long the next waits.
func (c *conn) doubtSettings() {
	if c.writing != nil {
		c.busyTimeout.value = -1
	}
}

// bePatient lets SQLite wait for locks, as statements outside a write transaction need.
// It stays off from one such transaction to the next, as they wait in whileBusy.
func (c *conn) bePatient() error {
	if c.writing != nil {
		return nil
	}
	return c.set(&c.busyTimeout, patience.Milliseconds())
}

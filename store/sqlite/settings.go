package sqlite

import (
	"fmt"
	"strings"
	"time"
)

const (
	// longestWait is the longest that one of the program's own writes waits for the file.
	longestWait = 30 * time.Second

	// These are values of settings.
	synchronousFull, unknown = 2, -1
)

// pragmas are how a connection starts.
var pragmas = []string{
	fmt.Sprintf("busy_timeout(%d)", longestWait.Milliseconds()),
	"synchronous(full)", "fullfsync(1)", "foreign_keys(1)",
	// IDs are random, so each key dirties another page of the index. With a long log, one
	// checkpoint serves more of them.
	"wal_autocheckpoint(8000)", "cache_size(-16000)",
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

// inspect comes before each of the program's statements. After a pragma the connection's settings
// are unknown, so the next write transaction sets them again.
func (c *conn) inspect(query string) {
	if query = strings.ToLower(query); !strings.Contains(query, "pragma") {
		return
	}
	c.synchronous.value = unknown
	if c.writing != nil {
		c.busyTimeout.value = unknown
		c.writing.defersForeignKeys = c.writing.defersForeignKeys || strings.Contains(query, "defer_foreign_keys")
	}
}

// enableWaiting lets SQLite wait for locks, as statements outside a write transaction need.
// It stays off from one such transaction to the next, as they wait in whileBusy.
func (c *conn) enableWaiting() error {
	if c.writing != nil {
		return nil
	}
	return c.set(&c.busyTimeout, longestWait.Milliseconds())
}

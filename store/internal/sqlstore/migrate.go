// Package sqlstore holds what the PostgreSQL and SQLite drivers have in common.
package sqlstore

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/semel-go/semel/store"
)

// A Format is one of the kinds of table that semel keeps.
type Format struct {
	// Mark tells a table of this format from any other, in the driver's own way.
	Mark string
	// Migrations[n] takes a table from version n to the next. A released one never changes.
	Migrations []string
}

// Foreign is the version of a table that isn't of the format. A missing table's is zero.
const Foreign = -1

// SQL returns the migrations after that version, each followed by record with its {version}.
func (f Format) SQL(version int, record string) string {
	var steps []string
	for ; version < len(f.Migrations); version++ {
		steps = append(steps, f.Migrations[version], strings.ReplaceAll(record, "{version}", strconv.Itoa(version+1)))
	}
	return strings.Join(steps, "\n")
}

// Outdated reports whether a table of that version has to be migrated, and refuses one that can't
// be, or under inspect may not be. Ask again once other instances are locked out.
func (f Format) Outdated(table fmt.Stringer, version int, inspect bool) (bool, error) {
	switch latest := len(f.Migrations); {
	case version == Foreign:
		return false, fmt.Errorf("%w: the table %v exists and is not semel's; choose another Options.Table", store.ErrUnusable, table)
	case version > latest:
		return false, fmt.Errorf("%w: the table %v is at version %d, and this release knows %d", store.ErrNewerFormat, table, version, latest)
	case version < latest && inspect:
		return false, fmt.Errorf("%w: the table %v is missing or out of date; correct its name, or run `semel migrate`", store.ErrUnusable, table)
	default:
		return version < latest, nil
	}
}

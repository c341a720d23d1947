package outboxdb

import (
	"context"
	"database/sql"
	"fmt"
	"math/bits"
	"strings"
)

// Columns are those that an insert fills, in the order of [Row.AppendValues].
const Columns = "lane, key, topic, record_key, headers, body"

// AppendValues appends the row's values for the [Columns].
func (r *Row) AppendValues(values []any) []any {
	return append(values, r.Lane, r.Key, r.Topic, nullable(r.RecordKey), nullable(r.Headers), nullable(r.Body))
}

// nullable is for the drivers that would store a nil slice as an empty one.
func nullable(b []byte) any {
	if b == nil {
		return nil
	}
	return b
}

// Statements insert into one table. Element i takes 2^i rows, so that a few serve for any number.
type Statements [7]string

// NewStatements takes the table's quoted name, and the format of a numbered parameter.
func NewStatements(table, parameter string) *Statements {
	var statements Statements
	var tuples []string
	for i, n := 0, 0; i < len(statements); i++ {
		for len(tuples) < 1<<i {
			tuple := strings.Split(Columns, ",")
			for column := range tuple {
				n++
				tuple[column] = fmt.Sprintf(parameter, n)
			}
			tuples = append(tuples, "("+strings.Join(tuple, ", ")+")")
		}
		statements[i] = "insert into " + table + " (" + Columns + ") values " + strings.Join(tuples, ", ")
	}
	return &statements
}

// Insert is an [Insert] for any driver of database/sql.
func (s *Statements) Insert(ctx context.Context, tx *sql.Tx, rows []Row) error {
	for len(rows) > 0 {
		power := min(bits.Len(uint(len(rows))), len(s)) - 1
		var values []any
		for i := range 1 << power {
			values = rows[i].AppendValues(values)
		}
		if _, err := tx.ExecContext(ctx, s[power], values...); err != nil {
			return err
		}
		rows = rows[1<<power:]
	}
	return nil
}

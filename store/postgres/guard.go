package postgres

import "strings"

// guardSQL returns the statements that forbid and allow a commit. COMMIT must run the query of a
// held cursor, and this one fails. ROLLBACK drops the cursor, and then it can't be closed.
func guardSQL(name string) (forbid, allow string) {
	return "declare " + name + " no scroll cursor with hold for " +
		"select current_setting('semel: a handler may not commit its transaction; return nil instead')", "close " + name
}

var forbidCommit, allowCommit = guardSQL("semel_guard")

// staysInTransaction reports whether sql is plainly one query or change of rows, which can't end
// a transaction. A wrong no only costs a round trip.
func staysInTransaction(sql string) bool {
	const space = " \t\r\n"
	sql = strings.TrimLeft(sql, space)
	for strings.HasPrefix(sql, "--") {
		end := strings.IndexAny(sql, "\r\n")
		if end < 0 {
			return false
		}
		sql = strings.TrimLeft(sql[end:], space)
	}
	end := strings.IndexAny(sql, space)
	if end < 0 || strings.Contains(strings.TrimRight(sql, ";"+space), ";") {
		return false
	}
	for _, verb := range [...]string{"insert", "update", "select", "delete", "with", "merge"} {
		if len(verb) == end && strings.EqualFold(sql[:end], verb) {
			return true
		}
	}
	return false
}

package postgres

import "strings"

// A guard is a held cursor whose query fails. COMMIT must run that query, and so fails too.
// ROLLBACK drops the cursor, and then it can be neither probed nor lifted.
type guard struct{ raise, probe, lift string }

func newGuard(name string) guard {
	return guard{
		raise: "declare " + name + " no scroll cursor with hold for " +
			"select current_setting('semel: a handler may not commit its transaction; return nil instead')",
		probe: "move 0 in " + name,
		lift:  "close " + name,
	}
}

// txMarker is a setting that means nothing to a transaction once it has begun, and whose changes
// the server reports. While it stays as we set it, the transaction is the same and needs no probe.
const txMarker = "default_transaction_read_only"

var (
	commitGuard      = newGuard("semel_guard")
	raiseCommitGuard = []call{{sql: commitGuard.raise}, {sql: "set local " + txMarker + " = on"}}
)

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

package postgres

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A setting has its value as SQL.
type setting struct{ name, value string }

// planSettings are for all our statements. A plan is made once and kept, so it must use the index
// however small the table was at the time.
func planSettings(lockWait time.Duration) []setting {
	return []setting{
		{"lock_timeout", fmt.Sprintf("'%d'", lockWait.Milliseconds())},
		{"enable_seqscan", "'off'"},
		{"enable_bitmapscan", "'off'"},
		{"plan_cache_mode", "'force_generic_plan'"},
	}
}

// eachSetting gives format each setting's name and value.
func eachSetting(format string, settings []setting) string {
	var calls []string
	for _, s := range settings {
		calls = append(calls, strings.NewReplacer("{name}", s.name, "{value}", s.value).Replace(format))
	}
	return strings.Join(calls, ", ")
}

const (
	setLocally = "set_config('{name}', {value}, true)"
	putAside   = "set_config('semel.{name}', current_setting('{name}'), true)"
	restore    = "set_config('{name}', current_setting('semel.{name}'), true)"

	selectRole = "select current_setting('role')"
)

var (
	// Compiling would be for a purge, whose cost the planner takes from the table's size. Warnings
	// tell of a commit that didn't reach the standby.
	privateSettings = slices.Concat(planSettings(swapWait), []setting{
		{"jit", "'off'"}, {"client_min_messages", "'warning'"}, {"default_transaction_isolation", "'read committed'"},
	})
	configureSession = "select " + eachSetting("set_config('{name}', {value}, false)", privateSettings)
	configureLocally = "select " + eachSetting(setLocally, privateSettings)

	// In a handler's transaction, its own settings are put aside for our statements, and brought
	// back. Null is the user who logged in, and $1 the pool's role, which has to be set after that.
	ourSettings = slices.Concat(planSettings(rivalWait), []setting{
		{"session_authorization", "null"}, {"role", "$1::text"}, {"search_path", "'pg_catalog'"}, {"statement_timeout", "'0'"},
	})
	useOurSettings  = "select " + eachSetting(putAside, ourSettings) + ", " + eachSetting(setLocally, ourSettings)
	restoreSettings = "select " + eachSetting(restore, ourSettings)

	// These are the part of that which a single insert needs.
	limitLockWait   = eachSetting(putAside, ourSettings[:1]) + " || " + eachSetting(setLocally, ourSettings[:1])
	restoreLockWait = eachSetting(restore, ourSettings[:1])
)

// keepCommitDurable undoes, for one transaction, the settings that would weaken its commit or hide
// the warning that it didn't reach the standby.
const keepCommitDurable = `concat(
	case when current_setting('synchronous_commit') in ('off', 'local') then
		case when set_config('synchronous_commit', null, true) = 'off' then set_config('synchronous_commit', 'on', true) end end,
	case when current_setting('client_min_messages') = 'error' then set_config('client_min_messages', 'warning', true) end)`

// openTransaction is what each of our transactions evaluates first.
func openTransaction(idleMilliseconds string) string {
	return "set_config('idle_in_transaction_session_timeout', " + idleMilliseconds + "::bigint::text, true) || " + keepCommitDurable
}

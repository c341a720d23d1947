package postgres

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/semel-go/semel/store"
)

// A sharing finds the handler that changes a transaction for the handlers after it. It reads
// their SQL where it can, which is free, and otherwise asks the server after each handler.
type sharing struct {
	driver  *driver
	session session
	// readsSQL is set where the handlers' statements pass through inspect.
	readsSQL bool
	// asked is set by Share, and started once the transaction is open too.
	asked, started bool

	settings watchedSettings
	// before has the settings' first values. It is nil while the server needn't be asked.
	before  []string
	refusal error
}

// limitSharedLockWait makes contention show quickly. Shared transactions take their locks in no
// common order, and the server looks for a deadlock only after a second.
const limitSharedLockWait = `select set_config('lock_timeout', '200', true)
	where current_setting('lock_timeout')::interval not between '1 ms' and '200 ms'`

// start comes before the first handler.
func (s *sharing) start(ctx context.Context) {
	if !s.asked || s.started {
		return
	}
	s.started = true
	err := s.session.run(ctx, call{sql: limitSharedLockWait})
	if err == nil {
		s.settings, err = s.driver.watchedSettings(ctx)
	}
	if err != nil {
		s.refuse("its settings are unknown: %v", err)
	} else if !s.readsSQL || s.settings.setByFunctions {
		s.watch(ctx)
	}
}

// watch has the server asked from now on.
func (s *sharing) watch(ctx context.Context) {
	if !s.started || s.before != nil || s.refusal != nil {
		return
	}
	err := s.session.run(ctx, call{sql: s.settings.query, row: func(row [][]byte) {
		for _, value := range row {
			s.before = append(s.before, string(value))
		}
	}})
	if err != nil {
		s.refuse("its settings are unknown: %v", err)
	}
}

// check comes after each handler.
func (s *sharing) check(ctx context.Context) error {
	if s.before == nil || s.refusal != nil {
		return s.refusal
	}
	err := s.session.run(ctx, call{sql: s.settings.query, row: s.compare})
	if sqlState(err) == codeNotPermitted {
		s.refuse("it changed role, to one that may not read a setting")
	}
	return cmp.Or(s.refusal, err)
}

// compare takes a row of the settings' query.
func (s *sharing) compare(row [][]byte) {
	for i, name := range s.settings.names {
		if string(row[i]) != s.before[i] {
			s.refuse("it changed %s", name)
		}
	}
	if temporary := row[len(row)-1]; string(temporary) != "0" {
		s.refuse("its session has a temporary table")
	}
}

// inspect takes a handler's statement before it runs, and reports whether it changes the transaction.
func (s *sharing) inspect(sql string) bool {
	change := changeIn(sql)
	if change != "" && s.started {
		s.refuse("it ran %q", change)
	}
	return change != ""
}

func (s *sharing) refuse(format string, arguments ...any) {
	if s.refusal == nil {
		s.refusal = fmt.Errorf("%w: %s", store.ErrTxNotShareable, fmt.Sprintf(format, arguments...))
	}
}

// changePattern finds SQL that changes a transaction, and captures it short of any value. Both Go
// and the server read it. A wrong match only costs speed.
const changePattern = `(?i)(set_config"?\s*\(\s*(?:'[\w.]+')?)` +
	`|(create\s+(?:local\s+|global\s+)?temp(?:orary)?\s+\w+)` +
	`|(?:^|[;'$]|(?:^|\W)(?:begin|then|else|loop)\s)(?:\s|--[^\n]*\n|/\*(?:[^*]|\*[^/])*\*/)*` +
	`((?:set|reset|discard)\s+(?:local\s+|session\s+)?[\w."%]+)`

var changes = regexp.MustCompile(changePattern)

// changeIn returns the words with which sql changes its transaction, if it does.
func changeIn(sql string) string {
	if staysInTransaction(sql) && !strings.Contains(strings.ToLower(sql), "set_config") {
		return "" // The usual statement is spared the pattern.
	}
	if match := changes.FindStringSubmatch(sql); match != nil {
		return strings.Join(match[1:], "")
	}
	return ""
}

// builtInSettings are those that change what a statement does, and not just how fast.
var builtInSettings = []string{
	"session_authorization", "role", "search_path", "row_security", "session_replication_role",
	"transaction_read_only", "statement_timeout", "lock_timeout", "application_name",
	"timezone", "datestyle", "intervalstyle", "lc_monetary", "lc_numeric", "lc_time",
	"bytea_output", "extra_float_digits", "default_text_search_config", "transform_null_equals",
}

// watchedSettings are what the server is asked about.
type watchedSettings struct {
	names []string
	// query selects their values, and then the number of the session's temporary objects.
	query string
	// setByFunctions reports that a function or trigger might change one, unseen in a handler's SQL.
	setByFunctions bool
}

// A settingsCache keeps what the catalog says of settings, for settingsLife.
type settingsCache struct {
	sync.Mutex
	watchedSettings
	expires time.Time
}

const settingsLife = 10 * time.Second

// selectCustomSettings searches the database's own definitions, as the server has no list of
// settings such as app.tenant. 16384 is the first OID that isn't built in, and 2077 and 3294 are
// those of current_setting.
const selectCustomSettings = `
	with definitions (text) as materialized (
		select coalesce(pg_get_function_sqlbody(oid), prosrc) from pg_proc p where oid >= 16384
			and not exists (select from pg_depend where classid = 'pg_proc'::regclass and objid = p.oid and deptype = 'e')
		union all select concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) from pg_policy
			where concat(polqual, polwithcheck) ~ ':funcid (2077|3294) '
		union all select pg_get_expr(adbin, adrelid) from pg_attrdef where adbin::text ~ ':funcid (2077|3294) '
		union all select pg_get_ruledef(oid) from pg_rewrite where oid >= 16384 and ev_action::text ~ ':funcid (2077|3294) ')
	select exists (select from definitions where text ~ $1::text), (select string_agg(name, ' ' order by name) from (
		select distinct lower(found[1]) as name from definitions, regexp_matches(text, $2::text, 'gi') found limit 1000) names)`

const customSettingPattern = `(?:(?:set_config|current_setting)\s*\(\s*'+|set\s+(?:local\s+|session\s+)?"?)(\w+(?:\.\w+)+)`

func (d *driver) watchedSettings(ctx context.Context) (watchedSettings, error) {
	cache := &d.settings
	cache.Lock()
	defer cache.Unlock()
	if time.Now().Before(cache.expires) {
		return cache.watchedSettings, nil
	}
	var found watchedSettings
	err := d.run(ctx, call{
		sql:       selectCustomSettings,
		arguments: []argument{textArgument(changePattern), textArgument(customSettingPattern)},
		row: func(row [][]byte) {
			found.setByFunctions, found.names = row[0][0] != 0, slices.Concat(builtInSettings, strings.Fields(string(row[1])))
		},
	})
	if err != nil {
		return found, err
	}
	found.query = "select "
	for _, name := range found.names {
		found.query += "current_setting(" + quoteLiteral(name) + ", true), "
	}
	found.query += "(select count(*)::text from pg_depend where refclassid = 'pg_namespace'::regclass and refobjid = pg_my_temp_schema())"
	cache.watchedSettings, cache.expires = found, time.Now().Add(settingsLife)
	return found, nil
}

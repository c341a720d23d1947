package postgres

import (
	"fmt"
	"strings"
	"time"

	"github.com/semel-go/semel/store/internal/sqlstore"
)

const (
	// swapWait bounds the wait of a whole batch for one locked row.
	swapWait = 200 * time.Millisecond
	// rivalWait bounds the wait of a transaction for a row that another has.
	rivalWait = 500 * time.Millisecond
)

// statements is the SQL for one table.
type statements struct {
	insertOne, insertMany     string
	openingInsert             string
	updateOne, updateMany     string
	read, scan, delete, purge string
	probe, probed             string
	insertBlank               string
}

func newStatements(table string) statements {
	// Fragments are expanded before the table's name goes in, which may look like one.
	fragments := strings.NewReplacer(
		// The columns that decodeEntry reads, and the primary. They are all bytea, which any driver returns as sent.
		"{entry}", `uuid_send(w.id), int8send(r.revision),
			int8send((date_part('epoch', clock_timestamp() - r.written) * 1e6)::bigint), r.data, (`+selectPrimary+`)`,
		// Equality on an array of one can only be planned as an index lookup for each write,
		// where plain equality would allow a join that reads the whole table.
		"{matches}", `r.id = any (array[w.id])`,
		// The count is tested once, and usually spares the search.
		"{losers}", `left join {table} r on r.id = any (array[w.id])
			where (select count(*) from landed) < cardinality($1::uuid[]) and w.id not in (select id from landed)`,
		"{ids}", `(select unnest($1::uuid[]) as id) w`,
		"{writes}", `unnest($1::uuid[]) as id, unnest($2::bigint[]) as token,
			unnest($3::bytea[]) as data, unnest($4::interval[]) as keep`,
		"{insert}", `insert into {table} (id, revision, written, expires, data)`,
	)
	sql := func(text string) string {
		return strings.ReplaceAll(strings.Join(strings.Fields(fragments.Replace(text)), " "), "{table}", table)
	}

	insertOne := sql(`{insert} values ($1::uuid, $2::bigint, clock_timestamp(), ` + expiry("$4::interval") + `, $3::bytea)
		on conflict (id) do nothing`)

	return statements{
		insertOne: insertOne,

		insertMany: sql(`with landed as (
				{insert} select id, token, clock_timestamp(), ` + expiry("keep") + `, data from (select {writes}) w
				on conflict (id) do nothing returning id)
			select {entry} from {ids} {losers}`),

		updateOne: sql(`update {table} set revision = $2::bigint, written = clock_timestamp(), data = $3::bytea,
				expires = ` + updatedExpiry("$4::interval") + `
			where id = $1::uuid and revision = $5::bigint`),

		updateMany: sql(`with landed as (
				update {table} r set revision = w.token, written = clock_timestamp(), data = w.data,
					expires = ` + updatedExpiry("w.keep") + `
				from (select {writes}, unnest($5::bigint[]) as expect) w
				where {matches} and r.revision = w.expect returning r.id)
			select {entry} from {ids} {losers}`),

		// The usual start of a transaction, at the price of one statement.
		openingInsert: sql(`{insert} values ($1::uuid, $2::bigint,
				case when ` + openTransaction("$5") + ` || ` + limitLockWait + ` is not null then clock_timestamp() end,
				` + expiry("$4::interval") + `, $3::bytea)
			on conflict (id) do nothing returning ` + restoreLockWait),

		insertBlank: sql(`{insert} values ($1::uuid, 0, now(), 'infinity', '') returning ` + serverStart),

		read: sql(`select {entry} from {ids} join {table} r on {matches}`),

		scan: sql(`select {entry}, r.expires <= statement_timestamp() from {table} r, lateral (select r.id) w
			where r.id between $1::uuid and $2::uuid order by r.id limit ` + fmt.Sprint(sqlstore.PageSize)),

		delete: sql(`delete from {table} where id = $1::uuid and revision = $2::bigint`),

		purge: sql(`with purged as (
				delete from {table} where ctid = any (array(
					select ctid from {table}
					where expires <= statement_timestamp() and expires < 'infinity'
						and substr(data, 1, length($1::bytea)) = $1::bytea
					order by expires limit $2::bigint for update skip locked))
				returning expires)
			select count(*), coalesce(date_part('epoch', clock_timestamp() - min(expires)) * 1e6, 0)::bigint from purged`),

		// No query can see another's uncommitted insert, so each ID is tried and taken back.
		// The block narrows the IDs in semel.probe down to those that are locked.
		probe: "do " + quoteLiteral(sql(`declare
				wait text := current_setting('lock_timeout');
				probed uuid;
				locked uuid[] := '{}';
			begin
				perform set_config('lock_timeout', '1', true);
				foreach probed in array current_setting('semel.probe')::uuid[] loop
					begin
						perform from {table} where id = probed for update nowait;
						if not found then
							{insert} values (probed, 0, now(), 'infinity', '') on conflict (id) do nothing;
						end if;
						raise sqlstate 'SEMEL';
					exception
						when lock_not_available then locked := locked || probed;
						when sqlstate 'SEMEL' then null;
					end;
				end loop;
				perform set_config('lock_timeout', wait, true), set_config('semel.probe', locked::text, true);
			end`)),
		probed: `select unnest(current_setting('semel.probe')::uuid[])`,
	}
}

// expiry is the time when a record written now is due, rounded up to a second so that
// neighbours share an index entry. A null keep is for ever.
func expiry(keep string) string {
	return `coalesce(date_bin('1 s', clock_timestamp() + ` + keep + `, timestamptz 'epoch') + '1 s', 'infinity')`
}

// updatedExpiry leaves a time that is late enough, and not twice too late, as a claim's is for its
// commit. An update that changes no indexed column touches no index.
func updatedExpiry(keep string) string {
	due := "clock_timestamp() + " + keep
	return "case when expires between " + due + " and " + due + " + " + keep + " then expires else " + expiry(keep) + " end"
}

func quoteLiteral(text string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + "'"
}

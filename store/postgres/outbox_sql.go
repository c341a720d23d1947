package postgres

import (
	"strings"

	"github.com/semel-go/semel/internal/outboxdb"
)

// outboxStatements is the SQL for one outbox.
type outboxStatements struct {
	insertOne, insertMany         string
	takeID, dropID                string
	writers, read, state, changed string
	delete, lock, hold            string
	listAll, listFailed, measure  string
	retry, discard, resume        string
}

func newOutboxStatements(events, releases table) outboxStatements {
	// Fragments are expanded before the tables' names go in, which may look like one.
	fragments := strings.NewReplacer(
		// The columns that decodeRow reads.
		"{row}", `id, lane, key, topic, record_key, headers, body, reason is not null`,
		"{age}", `(date_part('epoch', clock_timestamp() - added) * 1e6)::bigint`,
		// Another server, or a table that was emptied or restored, may give an ID to another row.
		"{origin}", `(extract(epoch from pg_postmaster_start_time())::text || '/' || pg_relation_filenode({oid}))`,
		// A bound in a subquery keeps the planner from walking dead index entries for an estimate.
		"{after}", `id > (select $1::bigint)`,
	)
	names := strings.NewReplacer(
		"{table}", events.String(), "{releases}", releases.String(), "{oid}", quoteLiteral(events.String())+"::regclass")
	sql := func(text string) string {
		return names.Replace(strings.Join(strings.Fields(fragments.Replace(text)), " "))
	}
	list := func(condition string) string {
		return sql(`select {row}, {age}, held_by, reason from {table} where {after} ` + condition + ` order by id limit $2::bigint`)
	}
	release := func(change string) string {
		return sql(`with released as (` + change + ` returning id),
			counted as (update {releases} set count = count + 1 where exists (select from released))
			select count(*) from released`)
	}

	return outboxStatements{
		insertOne: sql(`insert into {table} (` + outboxdb.Columns + `) values ($1, $2, $3, $4, $5, $6)`),
		insertMany: sql(`insert into {table} (` + outboxdb.Columns + `)
			select * from unnest($1::bigint[], $2::text[], $3::text[], $4::bytea[], $5::bytea[], $6::bytea[])`),

		// Unlike the sequence's own value, a committed row's ID is never given out again after a crash.
		takeID: sql(`insert into {table} (lane, key, topic) values (0, '', '') returning id, {origin}`),
		dropID: sql(`delete from {table} where id = (select lastval())`),

		// An insert locks the table before it takes an ID, and the locks are read after the
		// statement's snapshot is taken. A prepared transaction's lock has no process.
		writers: sql(`select coalesce((select max(id) from {table} where {after}), 0),
			(select string_agg(case when pid is null then '` + preparedWriter + `' else virtualtransaction end, ' ') from pg_locks
				where relation = {oid} and mode = 'RowExclusiveLock'
					and database = (select oid from pg_database where datname = current_database()))`),

		// Subqueries with a limit can only be planned as lookups, whatever the statistics say.
		read: sql(`select {row} from (
				select *, sum(size) over (order by id rows unbounded preceding) - size as before from (
					select *, octet_length(key) + octet_length(topic) + coalesce(octet_length(record_key), 0) +
						coalesce(octet_length(headers), 0) + coalesce(octet_length(body), 0) as size
					from {table} r
					where {after} and id not in (select unnest($2::bigint[]))
						and ((select lane from {table} where held_by is not null order by lane limit 1) is null
							or (select lane from {table} where held_by is not null and lane = r.lane limit 1) is null)
					order by id limit $3::bigint) page) sized
			where before < $4::bigint order by id`),
		state: sql(`select count, {origin} from {releases}`),
		changed: sql(`select count <> $2::bigint or {origin} <> $3::text
			or (select id from {table} where {after} order by id limit 1) is not null from {releases}`),

		delete: sql(`delete from {table} where id = any ($1::bigint[]) and held_by is null and (select {origin} = $2::text)`),
		// A row's lock is written to the log, so its commit waits for the disk and the standbys.
		lock: sql(`select from {table} where id = $1::bigint and (select {origin} = $2::text) for key share`),
		hold: sql(`update {table} r set held_by = h.held_by, reason = h.reason
			from unnest($1::bigint[], $2::text[], $3::text[]) h (id, held_by, reason)
			where r.id = any (array[h.id]) and (select {origin} = $4::text)`),

		listAll:    list(""),
		listFailed: list("and reason is not null"),
		measure: sql(`select (select count(*) from {table}), (select count(*) from {table} where held_by = 'operator'),
			coalesce((select {age} from {table} order by id limit 1), 0)`),

		retry:   release(`update {table} set held_by = null, reason = null where id = any ($1::bigint[]) and reason is not null`),
		discard: release(`delete from {table} where id = any ($1::bigint[]) and reason is not null`),
		resume:  release(`update {table} set held_by = null where held_by = 'relay'`),
	}
}

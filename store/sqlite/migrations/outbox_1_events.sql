-- Times are microseconds since 1970. An ID is never given out twice.
create table {table} (
    id         integer primary key autoincrement,
    lane       integer not null,
    added      integer not null default (cast(round((julianday('now') - 2440587.5) * 86400000) as integer) * 1000),
    key        text    not null,
    topic      text    not null,
    record_key blob,
    headers    blob,
    body       blob,
    reason     text,
    held_by    text    check (held_by in ('operator', 'relay'))
) strict;

create index {held} on {table} (lane) where held_by is not null;
create index {failed} on {table} (id) where reason is not null;

-- The count tells the relay that a held lane was released, and so is to be read again.
create table {releases} (count integer not null) strict;

insert into {releases} (count) values (0);

create table if not exists semel_versions (name text primary key collate nocase, version integer not null) strict;

-- Times are microseconds since 1970. An ID is never given out twice.
create table "semel_outbox" (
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

create index "semel_outbox_held" on "semel_outbox" (lane) where held_by is not null;
create index "semel_outbox_failed" on "semel_outbox" (id) where reason is not null;

-- The count tells the relay that a held lane was released, and so is to be read again.
create table "semel_outbox_releases" (count integer not null) strict;

insert into "semel_outbox_releases" (count) values (0);

insert or replace into semel_versions values ('semel_outbox', 1);

-- rows
insert into semel_outbox (lane, key, topic, record_key, headers, body, reason, held_by) values
    (5206079374915356712, 'k1', 'orders.paid', x'6131', x'0261046263026e01', x'7b7d', 'too large', 'operator'),
    (2380522198618191328, 'k2', 'audit', null, null, null, null, null);

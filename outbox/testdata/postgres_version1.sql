-- Rows are inserted, sent and deleted, so vacuum is paced by their number and not
-- by the size of the table. IDs must rise in the order in which they are taken, so
-- the sequence has no cache.
create table "semel_outbox" (
    id         bigint      generated always as identity (cache 1) primary key,
    lane       bigint      not null,
    added      timestamptz not null default clock_timestamp(),
    key        text        not null,
    topic      text        not null,
    record_key bytea,
    headers    bytea,
    body       bytea,
    reason     text,
    held_by    text        check (held_by in ('operator', 'relay'))
) with (
    autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_cost_limit = 4000
);

create index on "semel_outbox" (lane) where held_by is not null;
create index on "semel_outbox" (id) where reason is not null;

-- The count tells the relay that a held lane was released, and so is to be read again.
create table "semel_outbox_releases" (
    one   boolean primary key default true check (one),
    count bigint  not null
);

insert into "semel_outbox_releases" (count) values (0);

comment on table "semel_outbox" is 'semel outbox, version 1';

-- rows
insert into semel_outbox (lane, key, topic, record_key, headers, body, reason, held_by) values
    (5206079374915356712, 'k1', 'orders.paid', '\x6131', '\x0261046263026e01', '\x7b7d', 'too large', 'operator'),
    (2380522198618191328, 'k2', 'audit', null, null, null, null, null);

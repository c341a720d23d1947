-- Half of each page is kept free, so that a claim's commit finds room beside it
-- and touches no index. Vacuum is paced by the number of dead rows, which
-- follows the traffic, and hardly by the size of the table. At its usual cost
-- limit it falls behind a consumer at full speed.
create table {table} (
    id       uuid        primary key,
    revision bigint      not null,
    written  timestamptz not null,
    expires  timestamptz not null,
    data     bytea       not null
) with (
    fillfactor = 50,
    autovacuum_vacuum_threshold = 100000,
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_cost_limit = 4000,
    vacuum_truncate = false
);

create index on {table} (expires) where expires < 'infinity';

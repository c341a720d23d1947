-- Half of each page is kept free, so that a claim's commit finds room beside it
-- and touches no index. Vacuum is paced by the number of dead rows, which
-- follows the traffic, and hardly by the size of the table. At its usual cost
-- limit it falls behind a consumer at full speed.
create table "semel_records" (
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

create index on "semel_records" (expires) where expires < 'infinity';

comment on table "semel_records" is 'semel records, version 1';

insert into semel_records values
    ('d32de23c-b374-2fd2-30a4-e0645a42902f', 7050557647176480257, '2026-01-01 00:00:00+00', 'infinity', '\xa553010200f3a6ddfbfc8199030762696c6c696e67087061796d656e7473000772656365697074'),
    ('a9ca0e3d-a02b-1add-2a14-1d0e1b7f91aa', 4543147051951112008, '2026-01-01 00:00:00+00', '2026-01-01 01:00:00+00', '\xa553010200e593defbfc8199030762696c6c696e67087061796d656e7473000772656365697074');

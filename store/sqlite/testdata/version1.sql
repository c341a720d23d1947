create table if not exists semel_versions (name text primary key collate nocase, version integer not null) strict;

-- Times are microseconds since 1970, and expires is null for a record that is kept for ever.
create table "semel_records" (
    id       blob    not null unique,
    revision integer not null,
    written  integer not null,
    expires  integer,
    data     blob    not null
) strict;

create index "semel_records_expires" on "semel_records" (expires) where expires is not null;

insert or replace into semel_versions values ('semel_records', 1);

insert into semel_records values
    (X'D32DE23CB3742FD230A4E0645A42902F', 9120004006160290890, 1767225600000000, null, X'A553010200C4B0DEFBFC8199030762696C6C696E67087061796D656E7473000772656365697074'),
    (X'A9CA0E3DA02B1ADD2A141D0E1B7F91AA', 657868229671148948, 1767225600000000, 1767229200000000, X'A553010200AAD7DEFBFC8199030762696C6C696E67087061796D656E7473000772656365697074');

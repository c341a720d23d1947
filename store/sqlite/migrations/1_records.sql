-- Times are microseconds since 1970, and expires is null for a record that is kept for ever.
create table {table} (
    id       blob    not null unique,
    revision integer not null,
    written  integer not null,
    expires  integer,
    data     blob    not null
) strict;

create index {index} on {table} (expires) where expires is not null;

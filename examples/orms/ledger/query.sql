-- name: Book :exec
insert into entries (ref, cents) values ($1, $2);

-- name: Balance :one
select coalesce(sum(cents), 0)::bigint from entries;

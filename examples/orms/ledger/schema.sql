create table entries (ref text not null, cents bigint not null);

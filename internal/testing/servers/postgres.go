package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// Postgres is a PostgreSQL server, or a PgBouncer in front of one.
type Postgres struct {
	*Process
	Addr string
	// URL logs a superuser in to the database "postgres". Every role needs a password.
	URL string
}

var postgresDirs = []string{"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin"}

// StartPostgres starts a new cluster with PostgreSQL's default durability and any settings
// given as "name=value". Kill is an immediate shutdown, so the next start runs crash recovery.
func StartPostgres(settings ...string) (*Postgres, error) {
	initdb, err := find("initdb", postgresDirs...)
	if err != nil {
		return nil, err
	}
	addr, password := FreeAddr(), rand.Text()
	s, err := newPostgres(filepath.Join(filepath.Dir(initdb), "postgres"), addr,
		fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", password, addr), settings...)
	if err != nil {
		return nil, err
	}
	return s, s.launch(map[string]string{"password": password}, initdb, "-D", "data", "--no-sync",
		"--username=postgres", "--auth=password", "--pwfile=password", "--encoding=UTF8", "--locale=C")
}

// newPostgres prepares a server, whose data is yet to be made.
func newPostgres(program, addr, url string, settings ...string) (*Postgres, error) {
	args := []string{"-D", "data", "-h", loopback, "-p", port(addr), "-k", "", "-c", "max_connections=500"}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	p, err := NewProcess(program, args...)
	if err != nil {
		return nil, err
	}
	s := &Postgres{p, addr, url}
	p.user, p.ready = unprivileged(), s.ping
	p.stop, p.crash = syscall.SIGINT, syscall.SIGQUIT
	return s, nil
}

const pgBouncerConfig = `[databases]
* = host=%s port=%d

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = plain
auth_file = users.txt
pool_mode = transaction
max_client_conn = 500
log_connections = 0
log_disconnections = 0
`

// StartPgBouncer starts PgBouncer in transaction mode, for every database of the server at
// the URL and for that URL's user.
func StartPgBouncer(postgresURL string) (*Postgres, error) {
	path, err := find("pgbouncer", "/usr/sbin")
	if err != nil {
		return nil, err
	}
	upstream, err := pgx.ParseConfig(postgresURL)
	if err != nil {
		return nil, err
	}
	p, err := NewProcess(path, "pgbouncer.ini")
	if err != nil {
		return nil, err
	}
	u := url.URL{
		Scheme: "postgres", User: url.UserPassword(upstream.User, upstream.Password),
		Host: FreeAddr(), Path: upstream.Database, RawQuery: "sslmode=disable",
	}
	s := &Postgres{p, u.Host, u.String()}
	p.user, p.ready = unprivileged(), s.ping
	return s, p.launch(map[string]string{
		"pgbouncer.ini": fmt.Sprintf(pgBouncerConfig, upstream.Host, upstream.Port, port(s.Addr)),
		"users.txt":     fmt.Sprintf("%q %q\n", upstream.User, upstream.Password),
	})
}

func (s *Postgres) ping(ctx context.Context) error { return Exec(ctx, s.URL, "select 1") }

// Exec runs SQL on a connection of its own.
func Exec(ctx context.Context, postgresURL, sql string) error {
	conn, err := pgx.Connect(ctx, postgresURL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}

// CreateDatabase makes an empty database on the server at the URL, and returns its URL.
func CreateDatabase(ctx context.Context, postgresURL, name string) (string, error) {
	u, err := url.Parse(postgresURL)
	if err != nil {
		return "", err
	}
	u.Path = name
	return u.String(), Exec(ctx, postgresURL, "create database "+pgx.Identifier{name}.Sanitize())
}

// DropDatabase removes a database, whoever is connected to it.
func DropDatabase(ctx context.Context, postgresURL, name string) error {
	return Exec(ctx, postgresURL, "drop database "+pgx.Identifier{name}.Sanitize()+" with (force)")
}

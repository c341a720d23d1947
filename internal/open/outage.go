package open

import (
	"errors"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	goredis "github.com/redis/go-redis/v9"
)

// Unavailable reports whether opening failed on a server that is there, but is slow,
// starting, stopping or electing a leader.
func Unavailable(err error) bool {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return strings.HasPrefix(pgErr.Code, "57P0")
	}
	if apiErr, ok := errors.AsType[*jetstream.APIError](err); ok {
		const temporarilyUnavailable = 10008
		return apiErr.ErrorCode == temporarilyUnavailable
	}
	return errors.Is(err, nats.ErrTimeout) || goredis.IsLoadingError(err) || goredis.IsClusterDownError(err)
}

// Refused reports whether opening failed because nothing listens at the address.
func Refused(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, nats.ErrNoServers)
}

package redis

import (
	"context"
	"errors"
	"fmt"

	goredis "github.com/redis/go-redis/v9"

	"github.com/semel-go/semel/store"
)

// info is the reply to INFO, by section and field. A missing field reads as "",
// which every check passes.
type info map[string]map[string]string

func (d *driver) Verify(ctx context.Context) []store.Finding {
	servers, err := d.infos(ctx)
	if err != nil {
		return []store.Finding{{Check: "connection", Err: err}}
	}
	check := func(name string, refuse func(info) error) store.Finding {
		for _, server := range servers {
			if err := refuse(server); err != nil {
				return store.Finding{Check: name, Err: err}
			}
		}
		return store.Finding{Check: name}
	}
	return []store.Finding{
		check("role", refuseReplica),
		check("maxmemory-policy", refuseEviction),
		check("appendonly", d.refuseVolatile),
	}
}

// infos asks every primary that will tell.
func (d *driver) infos(ctx context.Context) ([]info, error) {
	nodes, err := d.primaries(ctx, nil)
	if err != nil {
		return nil, err
	}
	servers := make([]info, len(nodes))
	for i, node := range nodes {
		servers[i], err = await(ctx, func() (info, error) {
			command := goredis.NewInfoCmd(ctx, "info")
			_, err := node.Pipelined(ctx, func(pipe goredis.Pipeliner) error { return pipe.Process(ctx, command) })
			if goredis.IsPermissionError(err) || goredis.HasErrorPrefix(err, "unknown command") {
				d.logger.Warn("semel: Redis refuses INFO, so nothing checks that it keeps keys: "+
					"allow INFO, or see for yourself that it has appendonly yes and maxmemory-policy noeviction", "error", err)
				return info{}, nil
			}
			return command.Val(), err
		})
		if err != nil {
			return nil, err
		}
	}
	return servers, nil
}

func refuseReplica(server info) error {
	if server["Replication"]["role"] == "slave" {
		return errors.New("redis: the server is a replica (replicaof is set); connect to its primary")
	}
	return nil
}

func refuseEviction(server info) error {
	limit, policy := server["Memory"]["maxmemory"], server["Memory"]["maxmemory_policy"]
	if limit == "0" || policy == "" || policy == "noeviction" {
		return nil
	}
	return fmt.Errorf("redis: maxmemory-policy is %s, so a full server would forget keys; set it to noeviction", policy)
}

func (d *driver) refuseVolatile(server info) error {
	if server["Persistence"]["aof_enabled"] == "0" && !d.allowNoAOF {
		return errors.New("redis: appendonly is off, so a restart would forget every key since the last snapshot; " +
			"set appendonly yes, or accept that with Options.AllowNoAOF")
	}
	return nil
}

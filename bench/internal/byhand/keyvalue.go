package byhand

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"
)

const claimedValue, doneValue = "claimed", "done"

// RedisLease is the two-step pattern on Redis: one SET to claim, and one to finish.
// The client may be one that pipelines by itself.
func RedisLease(client RedisClient, prefix string) Guard {
	return twoStep(redisSteps{client, prefix})
}

// A RedisClient is a [redis.Client] or a [redis.AutoPipeliner].
type RedisClient interface {
	redis.StringCmdable
	redis.GenericCmdable
}

type redisSteps struct {
	client RedisClient
	prefix string
}

func (s redisSteps) claim(ctx context.Context, key string) (status, error) {
	old, err := s.client.SetArgs(ctx, s.prefix+key, claimedValue, redis.SetArgs{Mode: "NX", TTL: lease, Get: true}).Result()
	switch {
	case errors.Is(err, redis.Nil):
		return acquired, nil
	case old == doneValue:
		return done, nil
	}
	return busy, err
}

func (s redisSteps) finish(ctx context.Context, key string) error {
	return s.client.Set(ctx, s.prefix+key, doneValue, retention).Err()
}

func (s redisSteps) release(ctx context.Context, key string) error {
	return s.client.Del(ctx, s.prefix+key).Err()
}

// KVLease is the two-step pattern on a JetStream bucket: Create to claim, and Put to finish.
func KVLease(ctx context.Context, js jetstream.JetStream, bucket string) (Guard, error) {
	kv, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: bucket, TTL: retention})
	return twoStep(kvSteps{kv}), err
}

type kvSteps struct{ kv jetstream.KeyValue }

func (s kvSteps) claim(ctx context.Context, key string) (status, error) {
	if _, err := s.kv.Create(ctx, key, []byte(claimedValue)); !errors.Is(err, jetstream.ErrKeyExists) {
		return acquired, err
	}
	switch entry, err := s.kv.Get(ctx, key); {
	case errors.Is(err, jetstream.ErrKeyNotFound):
		return busy, nil
	case err != nil || string(entry.Value()) == doneValue:
		return done, err
	case time.Since(entry.Created()) < lease:
		return busy, nil
	default:
		if _, err = s.kv.Update(ctx, key, []byte(claimedValue), entry.Revision()); errors.Is(err, jetstream.ErrKeyExists) {
			return busy, nil
		}
		return acquired, err
	}
}

func (s kvSteps) finish(ctx context.Context, key string) error {
	_, err := s.kv.Put(ctx, key, []byte(doneValue))
	return err
}

func (s kvSteps) release(ctx context.Context, key string) error { return s.kv.Delete(ctx, key) }

// MapLease is the two-step pattern on a map behind a mutex.
func MapLease() Guard { return twoStep(&mapSteps{keys: map[string]status{}}) }

type mapSteps struct {
	mu   sync.Mutex
	keys map[string]status
}

func (s *mapSteps) claim(_ context.Context, key string) (status, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if status, taken := s.keys[key]; taken {
		return status, nil
	}
	s.keys[key] = busy
	return acquired, nil
}

func (s *mapSteps) finish(_ context.Context, key string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys[key] = done
	return nil
}

func (s *mapSteps) release(_ context.Context, key string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.keys, key)
	return nil
}

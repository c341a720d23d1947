package redis

import (
	"context"
	"iter"
	"slices"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/semel-go/semel/store"
)

// How many keys the server looks at in one SCAN. A search reads almost none of
// them, so it takes longer steps.
const (
	listStep   = 1000
	searchStep = 10_000
)

func (d *driver) Scan(ctx context.Context, prefix []byte) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		nodes, err := d.primaries(ctx, prefix)
		if err != nil {
			yield(store.Entry{}, err)
			return
		}
		for _, node := range nodes {
			if !d.scanNode(ctx, node, prefix, yield) {
				return
			}
		}
	}
}

// scanNode reports whether the scan should go on.
func (d *driver) scanNode(ctx context.Context, node goredis.Cmdable, prefix []byte, yield func(store.Entry, error) bool) bool {
	for cursor := uint64(0); ; {
		entries, next, err := d.scanPage(ctx, node, prefix, cursor)
		if err != nil {
			yield(store.Entry{}, err)
			return false
		}
		for _, entry := range entries {
			if entry.Found && !yield(entry, nil) {
				return false
			}
		}
		if cursor = next; cursor == 0 {
			return true
		}
	}
}

func (d *driver) scanPage(ctx context.Context, node goredis.Cmdable, prefix []byte, cursor uint64) ([]store.Entry, uint64, error) {
	step := int64(listStep)
	if len(prefix) > 0 {
		step = searchStep
	}
	page, err := await(ctx, func() (*goredis.ScanCmd, error) {
		page := node.Scan(ctx, cursor, d.keys.pattern(prefix), step)
		return page, page.Err()
	})
	if err != nil {
		return nil, 0, err
	}
	keys, next := page.Val()
	slices.Sort(keys) // Keys of one slot then share a script.
	var ids []store.ID
	for _, key := range keys {
		if id, ok := d.keys.id(key); ok {
			ids = append(ids, id)
		}
	}
	entries, err := d.Read(ctx, ids)
	return entries, next, err
}

// primaries returns the servers that can hold an ID with that prefix.
func (d *driver) primaries(ctx context.Context, prefix []byte) ([]goredis.Cmdable, error) {
	if d.cluster == nil {
		return []goredis.Cmdable{d.client}, nil
	}
	return await(ctx, func() ([]goredis.Cmdable, error) {
		if len(prefix) > 0 {
			node, err := d.cluster.MasterForKey(ctx, d.keys.key(store.ID{prefix[0]}))
			return []goredis.Cmdable{node}, err
		}
		var mu sync.Mutex
		var nodes []goredis.Cmdable
		err := d.cluster.ForEachMaster(ctx, func(_ context.Context, node *goredis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			nodes = append(nodes, node)
			return nil
		})
		return nodes, err
	})
}

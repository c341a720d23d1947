package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/internal/backoff"
)

// The read-ahead is shared evenly, so a stuck partition takes nothing from the others.
const maxReadAhead, minFetchBytes, maxFetchBytes = 32 << 20, 16 << 10, 1 << 20

// How long a broker may hold a fetch that finds no record. A partition can't join one that has begun.
const (
	shortWait, idleWait = 5 * time.Millisecond, 200 * time.Millisecond
	// backlogWait is for records that are known to be there. With tiered storage,
	// Kafka 3.7 gives up a remote read when the fetch's wait is over.
	backlogWait = 2 * time.Second
)

// A cursor is the place from which one broker is asked for one partition.
type cursor struct {
	partitionID
	leader leader
	next   int64
	// end is the offset up to which committed records can be read, or unknown.
	end int64
	// chunks holds one. The partition is fetched only while it is empty.
	chunks chan chunk
}

// A fetcher keeps one fetch in flight at each broker, for the partitions that have room.
// franz-go's own polling can't bound one partition, and hides where a batch ends.
type fetcher struct {
	cluster *cluster
	rack    string
	// readAhead is the bytes that the partitions share.
	readAhead  int
	partitions atomic.Int32
	running    sync.WaitGroup

	mu      sync.Mutex
	cursors map[int32][]*cursor // by broker, the longest unserved first
	wakes   map[int32]chan struct{}
}

// add fetches for c from a broker. Signal wake after taking a chunk. ctx is the fetcher's own.
func (f *fetcher) add(ctx context.Context, node int32, c *cursor) (wake chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if wake = f.wakes[node]; wake == nil {
		wake = make(chan struct{}, 1)
		f.wakes[node] = wake
		f.running.Go(func() { f.run(ctx, node, wake) })
	}
	f.cursors[node] = append(f.cursors[node], c)
	signal(wake)
	return wake
}

// remove stops fetching for c, or with keep gives it the last turn.
func (f *fetcher) remove(node int32, c *cursor, keep bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if i := slices.Index(f.cursors[node], c); i >= 0 {
		if f.cursors[node] = slices.Delete(f.cursors[node], i, i+1); keep {
			f.cursors[node] = append(f.cursors[node], c)
		}
	}
}

func (f *fetcher) run(ctx context.Context, node int32, wake <-chan struct{}) {
	for lastServed := time.Now(); ctx.Err() == nil; {
		f.mu.Lock()
		all := len(f.cursors[node])
		ready := slices.DeleteFunc(slices.Clone(f.cursors[node]), func(c *cursor) bool { return len(c.chunks) > 0 })
		f.mu.Unlock()
		if len(ready) == 0 {
			select {
			case <-wake:
			case <-ctx.Done():
			}
			continue
		}
		// A request groups its partitions by topic, and only the first with records may exceed the limit.
		if i := slices.IndexFunc(ready, func(c *cursor) bool { return c.next < c.end }); i > 0 {
			ready[0], ready[i] = ready[i], ready[0]
		}
		start := time.Now()
		limit := min(max(f.readAhead/max(2*int(f.partitions.Load()), 1), minFetchBytes), maxFetchBytes)
		for c, got := range f.cluster.fetch(ctx, node, f.rack, ready, limit, fetchWait(ready, all, start.Sub(lastServed))) {
			f.remove(node, c, got.err == nil)
			c.chunks <- got
			lastServed = time.Now()
		}
		if lastServed.Before(start) { // don't spin on a broker that has nothing and answers at once
			backoff.Sleep(ctx, shortWait-time.Since(start))
		}
	}
}

// fetchWait is short while a partition that is full may soon want more, and grows
// with the time for which nothing has come.
func fetchWait(ready []*cursor, all int, idle time.Duration) time.Duration {
	switch {
	case slices.ContainsFunc(ready, func(c *cursor) bool { return c.next < c.end }):
		return backlogWait
	case slices.ContainsFunc(ready, func(c *cursor) bool { return c.end == unknown }):
		return shortWait
	case len(ready) < all:
		return min(max(idle/2, shortWait), idleWait)
	}
	return idleWait
}

// fetchByName is for topics whose IDs aren't known, which later versions need.
type fetchByName struct{ *kmsg.FetchRequest }

func (fetchByName) MaxVersion() int16 { return 12 }

// fetch reads up to limit bytes of committed records for each cursor, moves it on, and
// returns the chunks of those that have news. The first cursor gets a batch however large.
func (c *cluster) fetch(ctx context.Context, node int32, rack string, cursors []*cursor, limit int, wait time.Duration) map[*cursor]chunk {
	req := kmsg.NewPtrFetchRequest()
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes, req.Rack = int32(wait.Milliseconds()), 1, 2*maxReadAhead, rack
	req.IsolationLevel, req.SessionEpoch = 1, -1 // committed records only, and no session
	var request kmsg.Request = req
	asked, places, names := map[partitionID]*cursor{}, map[string]int{}, map[topicID]string{}
	for _, cur := range cursors {
		if _, seen := places[cur.topic]; !seen {
			places[cur.topic], names[cur.leader.topicID] = len(req.Topics), cur.topic
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: cur.topic, TopicID: cur.leader.topicID})
		}
		if cur.leader.topicID == (topicID{}) {
			request = fetchByName{req}
		}
		p, topic := kmsg.NewFetchRequestTopicPartition(), &req.Topics[places[cur.topic]]
		p.Partition, p.CurrentLeaderEpoch, p.FetchOffset, p.PartitionMaxBytes = cur.index, cur.leader.epoch, cur.next, int32(limit)
		topic.Partitions, asked[cur.partitionID] = append(topic.Partitions, p), cur
	}

	chunks := map[*cursor]chunk{}
	raw, err := c.client.Broker(int(node)).Request(ctx, request)
	res, _ := raw.(*kmsg.FetchResponse)
	if err == nil {
		err = kerr.ErrorForCode(res.ErrorCode)
	}
	if err != nil {
		for _, cur := range cursors {
			chunks[cur] = chunk{err: err}
		}
		return chunks
	}
	for _, topic := range res.Topics {
		for _, answer := range topic.Partitions {
			if cur := asked[partitionID{cmp.Or(topic.Topic, names[topic.TopicID]), answer.Partition}]; cur != nil {
				if got, news := cur.advance(&answer, cur == cursors[0]); news {
					chunks[cur] = got
				}
			}
		}
	}
	return chunks
}

func (c *cursor) advance(answer *kmsg.FetchResponseTopicPartition, first bool) (got chunk, news bool) {
	if got.err = kerr.ErrorForCode(answer.ErrorCode); got.err != nil {
		return got, true
	}
	got.replica, got.aborted = answer.PreferredReadReplica, map[int64][]kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	for _, t := range answer.AbortedTransactions {
		got.aborted[t.ProducerID] = append(got.aborted[t.ProducerID], t)
	}
	if got.batches, got.err = splitBatches(answer, c.next); len(got.batches) > 0 {
		c.next = got.batches[len(got.batches)-1].after.Offset
	} else if first && got.err == nil && len(answer.RecordBatches) > 0 {
		got.err = corrupt(c.next, errors.New("it is cut short"))
	}
	news = c.end == unknown || len(got.batches) > 0 || got.err != nil || got.replica != unknown
	c.end = max(answer.LastStableOffset, 0)
	return got, news
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

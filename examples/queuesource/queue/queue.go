// Package queue stands in for a broker such as SQS or RabbitMQ. Its queues have no
// offsets and no order: a received message is hidden for a time, and comes back
// unless it is deleted with the handle of its latest receipt.
package queue

import (
	"context"
	"crypto/rand"
	"sync"
	"time"
)

// A Broker has queues, and tables for what must be read without being received.
type Broker struct{ queues, tables sync.Map }

// Queue returns the queue of that name, which it creates if need be.
func (b *Broker) Queue(name string) *Queue {
	q, _ := b.queues.LoadOrStore(name, &Queue{Name: name})
	return q.(*Queue)
}

// Table returns the table of that name. It is nil if there is none and create is false.
func (b *Broker) Table(name string, create bool) *sync.Map {
	if create {
		b.tables.LoadOrStore(name, new(sync.Map))
	}
	found, _ := b.tables.Load(name)
	table, _ := found.(*sync.Map)
	return table
}

// A Message is one receipt of what was sent.
type Message struct {
	// ID is the same on every receipt, and Handle is not.
	ID, Handle string
	Body       []byte
	Attributes map[string]string
	Sent       time.Time

	visible time.Time
}

// A Queue holds messages until they are deleted.
type Queue struct {
	Name string

	mu       sync.Mutex
	messages map[string]*Message
}

// Send stores a message.
func (q *Queue) Send(body []byte, attributes map[string]string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.messages == nil {
		q.messages = map[string]*Message{}
	}
	id := rand.Text()
	q.messages[id] = &Message{ID: id, Body: body, Attributes: attributes, Sent: time.Now()}
}

// Receive waits for up to limit messages, and hides them. It returns none once ctx ends.
func (q *Queue) Receive(ctx context.Context, limit int, hide time.Duration) (received []Message) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		q.eachVisible(func(m *Message) {
			if len(received) < limit {
				m.Handle, m.visible = rand.Text(), time.Now().Add(hide)
				received = append(received, *m)
			}
		})
		if len(received) > 0 {
			break
		}
	}
	return received
}

// Waiting counts the messages that can be received.
func (q *Queue) Waiting() (count int64) {
	q.eachVisible(func(*Message) { count++ })
	return count
}

func (q *Queue) eachVisible(visit func(*Message)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	for _, m := range q.messages {
		if !m.visible.After(now) {
			visit(m)
		}
	}
}

// Hide sets how much longer a received message is hidden. Zero gives it back.
func (q *Queue) Hide(received Message, hide time.Duration) {
	q.ifLatest(received, func(m *Message) { m.visible = time.Now().Add(hide) })
}

// Delete removes a received message.
func (q *Queue) Delete(received Message) {
	q.ifLatest(received, func(m *Message) { delete(q.messages, m.ID) })
}

func (q *Queue) ifLatest(received Message, change func(*Message)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if m := q.messages[received.ID]; m != nil && m.Handle == received.Handle {
		change(m)
	}
}

package main

import (
	"encoding/binary"
	"math/rand/v2"
	"strconv"

	"github.com/google/uuid"
)

// A workload describes a backlog. Equal workloads give the same messages.
type workload struct {
	messages int
	// bodySize is in bytes, and lanes is the number of ordering keys.
	bodySize, lanes int
	partitions      int
	binary          bool
	// skewed draws ordering keys from a Zipf distribution: of 1,000, the busiest has 18%.
	skewed bool
	// duplicates and failures are percentages: of messages that repeat a recent one,
	// and of those whose first attempt fails.
	duplicates, failures int
	// rate publishes that many messages a second during the run, instead of all before it.
	rate int
	// series gives the same payments other keys.
	series int
}

// A plan lays a workload out. Payments are numbered in the order of their first copies.
type plan struct {
	workload
	// sent has the payment of each message.
	sent     []int32
	payments []plannedPayment
}

type plannedPayment struct {
	lane, copies int32
	failsOnce    bool
}

func newPlan(w workload) *plan {
	const recent = 2000
	random := rand.New(rand.NewPCG(1, 2))
	zipf := rand.NewZipf(random, 1.1, 1, uint64(w.lanes-1))
	p := &plan{workload: w, sent: make([]int32, w.messages)}
	for i := range p.sent {
		n := len(p.payments)
		if n > 0 && random.IntN(100) < w.duplicates {
			n -= 1 + random.IntN(min(n, recent))
		} else {
			lane := random.IntN(w.lanes)
			if w.skewed {
				lane = int(zipf.Uint64())
			}
			p.payments = append(p.payments, plannedPayment{lane: int32(lane), failsOnce: random.IntN(100) < w.failures})
		}
		p.sent[i] = int32(n)
		p.payments[n].copies++
	}
	return p
}

// keyOf returns a payment's idempotency key: a version 4 UUID whose last four bytes hide the
// low 32 bits of n.
func keyOf(n int) string {
	source := rand.NewPCG(uint64(n), 3)
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:], source.Uint64())
	binary.BigEndian.PutUint64(id[8:], source.Uint64())
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	binary.BigEndian.PutUint32(id[12:], binary.BigEndian.Uint32(id[:])^uint32(n))
	return id.String()
}

func paymentOf(key string) (int, error) {
	id, err := uuid.Parse(key)
	return int(binary.BigEndian.Uint32(id[:]) ^ binary.BigEndian.Uint32(id[12:])), err
}

func (p *plan) key(n int) string { return keyOf(p.series<<32 | n) }

func (p *plan) account(n int) string { return "a" + strconv.Itoa(int(p.payments[n].lane)) }

// body returns a payment's body. JSON grows by line items, so that a large body has
// as much structure for each byte as a small one.
func (p *plan) body(n int, key string) []byte {
	if p.binary {
		var seed [32]byte
		copy(seed[:], key)
		body := make([]byte, p.bodySize)
		_, _ = rand.NewChaCha8(seed).Read(body) // never fails
		return body
	}
	const (
		details = `,"currency":"EUR","created":"2026-03-14T09:26:53Z","captured":true`
		item    = `{"sku":"KB-2041","quantity":2,"price":19.95}`
		memo    = `],"memo":"`
	)
	b := append(make([]byte, 0, p.bodySize+16), `{"account":"a`...)
	b = append(strconv.AppendInt(b, int64(p.payments[n].lane), 10), `","cents":`...)
	b = append(strconv.AppendInt(b, int64(100+n%9900), 10), `,"ref":"`...)
	b = append(append(b, key...), '"')
	if p.bodySize >= 200 {
		b = append(b, details...)
	}
	b = append(b, `,"items":[`...)
	for comma := ""; len(b)+len(item)+len(memo)+3 <= p.bodySize; comma = "," {
		b = append(append(b, comma...), item...)
	}
	for b = append(b, memo...); len(b) < p.bodySize-2; {
		b = append(b, 'x')
	}
	return append(b, `"}`...)
}

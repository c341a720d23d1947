package main

import (
	"encoding/json"
	"errors"
	"sync"
)

type payment struct {
	Number  int `json:"number"`
	Account int `json:"account"`
}

// A bank is the handler's downstream. It remembers what it was asked to do.
type bank struct {
	mu       sync.Mutex
	declined map[int]bool
	paid     map[int]int
}

func newBank() *bank { return &bank{declined: map[int]bool{}, paid: map[int]int{}} }

func (b *bank) pay(body []byte) error {
	var p payment
	if err := json.Unmarshal(body, &p); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.Number%failEvery == 0 && !b.declined[p.Number] {
		b.declined[p.Number] = true
		return errors.New("the bank is busy")
	}
	b.paid[p.Number]++
	return nil
}

type tally struct{ paid, failures, lost, doubled int }

func (b *bank) tally() tally {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := tally{paid: len(b.paid), failures: len(b.declined), lost: payments - len(b.paid)}
	for _, times := range b.paid {
		if times > 1 {
			t.doubled++
		}
	}
	return t
}

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
)

// A book counts what a handler did with each payment.
type book struct {
	mu          sync.Mutex
	tried, paid [payments]int
}

func (b *book) pay(msg *message.Message) error {
	var payment struct{ Number int }
	if err := json.Unmarshal(msg.Payload, &payment); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	n := payment.Number
	if b.tried[n]++; b.tried[n] == 1 && n%failEvery == 0 {
		return errors.New("the bank timed out")
	}
	b.paid[n]++
	return nil
}

func (b *book) audit() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	byTimesPaid := map[int]int{}
	for _, times := range b.paid {
		byTimesPaid[min(times, 2)]++
	}
	return fmt.Sprintf("%d payments, %d lost, %d doubled", len(b.paid), byTimesPaid[0], byTimesPaid[2])
}

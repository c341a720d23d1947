package engine

import (
	"context"
	"math"
	"time"

	"github.com/semel-go/semel/internal/backoff"
)

// A gate decides whether work may start, before it claims anything. It is closed by a pause
// or an outage, and narrowed by the rate and by the ramp that follows an outage. How much
// runs at once is limited by each [Queue] and by [Slots]. It is guarded by the engine's mutex.
type gate struct {
	// paused is why an operator holds the consumer, if one does.
	paused string
	rate   tokenBucket
	// inside counts the jobs that have passed the gate and not come back. While ramp is
	// not zero, it limits them.
	inside, ramp int
}

// Work resumes after an outage with rampFrom jobs at once, and each that finishes adds one.
const rampFrom, rampTo = 4, 1024

// Pause holds all work back for that reason. An empty one resumes it.
func (e *Engine) Pause(reason string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if reason != e.gate.paused {
		e.gate.paused = reason
		e.sweep()
	}
}

// room is how many jobs the gate lets a worker of q take. The caller holds the mutex.
func (e *Engine) room(q *Queue) int {
	room := math.MaxInt
	if q.room != nil {
		room = q.room()
	}
	switch {
	case q.Admits && e.gate.paused != "":
		return 0
	case (q.Admits || q.Runs) && e.outage.suspected:
		if room = min(room, e.outage.spareTries); q.Runs {
			room = min(room, 1) // A batch that failed would not say whose failure that was.
		}
		if len(q.ready) > 0 && q.ready[0].jobs[0].probe {
			room = 1
		}
	case q.Admits && e.gate.ramp > 0:
		room = min(room, e.gate.ramp-e.gate.inside)
	}
	if q.Admits && room > 0 && e.Rate > 0 {
		room = min(room, e.tokens())
	}
	return room
}

// admit notes that a worker of q has taken j. The caller holds the mutex.
func (e *Engine) admit(q *Queue, j *Job) {
	j.lane.taken++
	if q.Admits {
		j.inside, j.paid = true, true
		e.gate.inside++
		e.gate.rate.tokens--
	}
	if q.Runs && e.outage.suspected && !j.probe {
		e.outage.spareTries--
	}
	if q.onTake != nil {
		q.onTake()
	}
}

// exit notes that j's attempt is over. One that ran no handler gives its token back.
func (e *Engine) exit(j *Job) {
	if j.inside {
		if e.gate.inside--; j.finished && e.gate.ramp > 0 {
			e.gate.ramp = (e.gate.ramp + 1) % rampTo
		}
	}
	if j.paid {
		e.gate.rate.tokens++
	}
	j.inside, j.paid, j.probe = false, false, false
}

// turnsBack reports whether a job that holds a claim should give it up and wait at the gate again.
func (e *Engine) turnsBack(j *Job) bool {
	return e.gate.paused != "" || e.outage.declared && !j.probe && e.outage.spareTries <= 0
}

// Readmit lets jobs that a worker has run already run again, once the rate allows it. It
// reports false if they have to go back to their lanes instead.
func (e *Engine) Readmit(ctx context.Context, jobs []*Job) bool {
	unpaid := 0
	for _, j := range jobs {
		if !j.paid {
			unpaid++
		}
	}
	e.mu.Lock()
	open, wait := e.gate.paused == "" && !e.outage.suspected, time.Duration(0)
	if open && e.Rate > 0 {
		wait = e.gate.rate.until(float64(unpaid), &e.Config)
		e.gate.rate.tokens -= float64(unpaid)
	}
	e.mu.Unlock()
	for _, j := range jobs {
		j.paid = j.paid || open
	}
	return open && (wait <= 0 || backoff.Sleep(ctx, wait))
}

// A tokenBucket has a token for each handler that may start now. Unlike rate.Limiter, it
// takes tokens back.
type tokenBucket struct {
	tokens float64
	filled time.Time
	// waking is set while a timer waits for the next token.
	waking bool
}

// until returns how long it is until there are n tokens.
func (b *tokenBucket) until(n float64, cfg *Config) time.Duration {
	now := time.Now()
	b.tokens, b.filled = min(b.tokens+now.Sub(b.filled).Seconds()*cfg.Rate, float64(cfg.Burst)), now
	return time.Duration(math.Ceil((n - b.tokens) / cfg.Rate * float64(time.Second)))
}

// tokens returns how many there are. With none, it has the engine look again when there is one.
func (e *Engine) tokens() int {
	b := &e.gate.rate
	if wait := b.until(1, &e.Config); wait > 0 && !b.waking {
		b.waking = true
		e.after(wait, func() { b.waking = false })
	}
	return int(b.tokens)
}

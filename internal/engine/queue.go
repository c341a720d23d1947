package engine

// A Mode runs a handler under a lease or in transactions.
type Mode interface {
	// QueueFor says where a job waits for its next step. It is called with the engine locked.
	QueueFor(j *Job) *Queue
}

// A Queue has the lanes whose heads wait for the same step, oldest first.
type Queue struct {
	// Workers is how many may be at work at once, and Batch how many jobs each takes.
	// Nothing waits to fill a batch. See [Engine.Resize].
	Workers, Batch int
	// Even keeps a batch to one worker's share of all that the engine holds. It is for work that
	// takes longer with each job, where a full batch would keep jobs waiting while other workers idle.
	Even bool
	// Work makes the step for the worker's jobs. It calls [Engine.Apply] for those that
	// it has an outcome for; the others are simply queued again.
	Work func(w *Worker)

	// Admits marks the first step of an attempt, and Runs the one that starts handlers.
	Admits, Runs bool

	// headsOnly takes one job from each lane.
	headsOnly bool
	// room, if set, limits the jobs that are taken, and onTake hears of each.
	room   func() int
	onTake func()

	ready []*lane
	busy  int
}

// AddQueue makes the engine serve q. Call it before any message is delivered.
func (e *Engine) AddQueue(q *Queue) *Queue {
	e.queues = append(e.queues, q)
	return q
}

// Resize changes a queue's limits.
func (e *Engine) Resize(q *Queue, workers, batch int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	q.Workers, q.Batch = workers, batch
	e.dispatch()
}

func (e *Engine) queueFor(j *Job) *Queue {
	if j.Letter != nil || j.Unconfirmed != nil || j.endFailed {
		return e.chores
	}
	q := j.Mode.QueueFor(j)
	if q.Admits && e.outage.suspected && j.failedAt != 0 && !j.probe {
		return e.outage.held
	}
	return q
}

// dispatch starts a worker for all that may start. The caller holds the mutex.
func (e *Engine) dispatch() {
	for again := true; again; {
		again = false // Taking from one queue may move lanes to another, or make room in it.
		for _, q := range e.queues {
			for waiting := len(q.ready); waiting > 0 && q.busy < q.Workers; waiting = len(q.ready) {
				if jobs := e.take(q, nil); len(jobs) > 0 {
					q.busy++
					e.workers.Go((&Worker{Jobs: jobs, engine: e, queue: q}).run)
				}
				if len(q.ready) == waiting {
					break
				}
				again = true
			}
		}
	}
}

// take fills jobs from the lanes that have waited longest. The caller holds the mutex.
func (e *Engine) take(q *Queue, jobs []*Job) []*Job {
	if len(q.ready) == 0 {
		return jobs
	}
	room := min(q.Batch, e.room(q))
	if q.Even {
		room = min(room, e.intake.held.messages/q.Workers+1)
	}
	for len(jobs) < room && len(q.ready) > 0 {
		l := q.ready[0]
		if q.ready[0], q.ready = nil, q.ready[1:]; l.jobs[0].droppable() || e.queueFor(l.jobs[0]) != q {
			e.schedule(l)
			continue
		}
		for len(jobs) < room && (l.taken == 0 || !q.headsOnly && e.canFollow(l, q)) {
			jobs = append(jobs, l.jobs[l.taken])
			e.admit(q, l.jobs[l.taken])
		}
	}
	return jobs
}

// canFollow reports whether the lane's next job can go with those that were taken for q.
func (e *Engine) canFollow(l *lane, q *Queue) bool {
	if l.taken == len(l.jobs) {
		return false
	}
	j := l.jobs[l.taken]
	return j.partition == l.jobs[0].partition && j.wait <= 0 && !j.waitsForAnother() && e.queueFor(j) == q
}

// A Worker is a goroutine that serves one queue for as long as that has work for it.
type Worker struct {
	// Jobs are in their lanes' order, and those of one lane are together.
	Jobs []*Job

	engine *Engine
	queue  *Queue
}

func (w *Worker) run() {
	defer func() {
		if len(w.Jobs) > 0 { // A handler has ended the goroutine, and so the engine.
			w.exchange()
		}
	}()
	for len(w.Jobs) > 0 {
		w.queue.Work(w)
		w.exchange()
	}
}

// exchange puts the worker's jobs back, and takes the next if the queue has any for it.
func (w *Worker) exchange() {
	e, q := w.engine, w.queue
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, j := range w.Jobs {
		e.putBack(j)
	}
	if q.Runs && len(w.Jobs) > 1 && e.outage.suspected {
		q.oldestFirst()
	}
	if w.Jobs = w.Jobs[:0]; q.busy <= q.Workers {
		w.Jobs = e.take(q, w.Jobs)
	}
	if len(w.Jobs) == 0 {
		q.busy--
	}
	e.dispatch()
}

package park

import "github.com/semel-go/semel/internal/engine"

// requestsKey puts all requests in one lane, so that they are taken many at a time.
const requestsKey = "\x00semel: requests to release"

// A Request is the replay of a closed lane's letter, which asks for the lane's release.
type Request struct {
	Lane, LetterID string
	// Failed reports that the letter's message has failed, and wasn't merely parked.
	Failed bool
	// NewKey is the key to run it under, if not its own.
	NewKey string
}

// A requestMode is the way of a job that stands for a request, and never runs.
type requestMode struct {
	Request
	queue *engine.Queue
}

func (m *requestMode) QueueFor(*engine.Job) *engine.Queue { return m.queue }

// AddRequest takes a request from p. The job's message is acknowledged once the record has it.
func (ls *Lanes) AddRequest(p *engine.Partition, r Request, m engine.Message) {
	p.Add(requestsKey, &engine.Job{Message: m, Mode: &requestMode{r, ls.requests}})
}

func (ls *Lanes) takeRequests(w *engine.Worker) {
	var refused int
	err := ls.update(func(s *state) {
		refused = 0
		for _, j := range w.Jobs {
			if !s.request(j.Mode.(*requestMode).Request) {
				refused++
			}
		}
	})
	if err != nil {
		w.Jobs[0].Delay()
		return
	}
	if refused > 0 { // Waiting would hold up the requests that make room.
		ls.engine.Logger.Warn("semel: too many lanes are closed to release another; its letters stay, so replay them again later", "letters", refused)
	}
	for _, j := range w.Jobs {
		j.Acknowledge()
	}
}

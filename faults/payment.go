package main

import (
	"encoding/json"
	"math/rand/v2"
	"strconv"
)

// A payment is one piece of work. Refs count up from one in the order of sending.
type payment struct {
	Ref     int    `json:"ref"`
	Account string `json:"account"`
	Trait   trait  `json:"trait,omitempty"`
}

// A trait says how the handler treats a payment.
type trait string

const (
	lingers trait = "lingers" // takes its time before and after the effect, so that faults land there
	fails   trait = "fails"   // the first time that a process sees it
	panics  trait = "panics"  // likewise
	hangs   trait = "hangs"   // likewise, until its context ends
	refused trait = "refused" // always, with a permanent error
	broken  trait = "broken"  // always, until its attempts are spent
	poison  trait = "poison"  // kills the process
)

// doomed reports whether the payment must end as a dead letter.
func (p payment) doomed() bool { return p.Trait == refused || p.Trait == broken || p.Trait == poison }

func (p payment) key() string { return "payment-" + strconv.Itoa(p.Ref) }

func (p payment) body() []byte {
	body, err := json.Marshal(p)
	if err != nil {
		panic(err)
	}
	return body
}

const (
	lingerersPerRound  = 30
	paymentsPerAccount = 5 // in a round, on average
	resendOneIn        = 8
)

// nextPayments appends n new payments to all, with the given traits among them. It also
// returns what to send: the new ones in order, mixed with copies of them and of older ones.
func nextPayments(random *rand.Rand, all []payment, n int, traits []trait) (_, send []payment) {
	traitOf := make([]trait, n)
	for i, at := range random.Perm(n)[:len(traits)+lingerersPerRound] {
		traitOf[at] = lingers
		if i < len(traits) {
			traitOf[at] = traits[i]
		}
	}
	for _, t := range traitOf {
		p := payment{len(all) + 1, "a" + strconv.Itoa(random.IntN(n/paymentsPerAccount)), t}
		all, send = append(all, p), append(send, p)
		if t == lingers {
			send = append(send, p) // a copy that races the original
		}
		if random.IntN(resendOneIn) == 0 {
			if old := all[random.IntN(len(all))]; old.Trait != poison {
				send = append(send, old)
			}
		}
	}
	return all, send
}

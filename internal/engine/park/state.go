package park

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"

	"github.com/semel-go/semel/store"
)

// This file is what the instances agree on, and the rules for changing it. It does no I/O.

const (
	// MaxClosed is how many lanes of one consumer can be closed at a time.
	MaxClosed = 1000
	// The state has to fit in one record. Past fullBytes it takes no further lane or mark,
	// which leaves room for the approvals that it takes to empty it.
	fullBytes, mostBytes = store.MaxResultSize / 2, store.MaxResultSize * 9 / 10

	stateFormat = 1
)

// A phase says what a lane that isn't open waits for.
type phase string

const (
	// closed waits for an operator. Arrivals are parked.
	closed phase = "closed"
	// releasing has its letters run. Arrivals are still parked, behind them.
	releasing phase = "releasing"
	// finishing has its last letters run. Arrivals wait in memory, or a busy lane would never open.
	finishing phase = "finishing"
)

// state has the lanes that aren't open, by their IDs.
type state struct {
	Format int              `json:"format"`
	Lanes  map[string]*lane `json:"lanes"`
}

type lane struct {
	Phase phase `json:"phase"`
	// Version changes whenever the lane may have gained a letter or an approval.
	Version uint64 `json:"version"`
	// Approved has the letters that may run although they failed, each with its new key, if any.
	Approved map[string][]byte `json:"approved,omitempty"`
	// Marks has one mark for each log that the lane's letters come from.
	Marks map[string]mark `json:"marks,omitempty"`
	// WaitMillis is how long arrivals wait while the lane is finishing.
	WaitMillis int64 `json:"wait_ms,omitempty"`
}

// A mark says how far parking has got in one log. A batch of letters is stored in any order,
// so a listing may show a later one without an earlier. Those before Stored are all there.
type mark struct {
	Begun  int64 `json:"begun"`
	Stored int64 `json:"stored"`
}

// shortHash keeps users' text, which may be of any length, out of the state.
func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}

func decodeState(data []byte) (*state, error) {
	s := &state{Format: stateFormat}
	if len(data) > 0 {
		if err := json.Unmarshal(data, s); s.Format > stateFormat {
			return nil, fmt.Errorf("the closed lanes are stored in format %d: %w", s.Format, store.ErrNewerFormat)
		} else if err != nil {
			return nil, fmt.Errorf("the record of closed lanes is damaged: %w", err)
		}
	}
	lanes := make(map[string]*lane, len(s.Lanes))
	for id, l := range s.Lanes {
		if l == nil {
			continue
		}
		if lanes[id] = l; l.Marks == nil {
			l.Marks = map[string]mark{}
		}
		if l.Approved == nil {
			l.Approved = map[string][]byte{}
		}
	}
	s.Lanes = lanes
	return s, nil
}

func (s *state) encode() []byte {
	data, _ := json.Marshal(s) // It holds nothing that JSON lacks.
	return data
}

// size is at least the length of the encoded state.
func (s *state) size() (bytes int) {
	const perLane, perMark, perApproval = 160, 90, 40
	for _, l := range s.Lanes {
		bytes += perLane + perMark*len(l.Marks)
		for _, key := range l.Approved {
			bytes += perApproval + 2*len(key)
		}
	}
	return bytes
}

// hasRoomFor reports whether the lane is there, or may be added.
func (s *state) hasRoomFor(id string) bool {
	return s.Lanes[id] != nil || len(s.Lanes) < MaxClosed && s.size() < fullBytes
}

// touch gives the lane a new version. If it was open, it is added in that phase.
func (s *state) touch(id string, ifOpen phase) *lane {
	l := s.Lanes[id]
	if l == nil {
		l = &lane{Phase: ifOpen, Approved: map[string][]byte{}, Marks: map[string]mark{}}
		s.Lanes[id] = l
	}
	l.Version = rand.Uint64()
	return l
}

// reserve makes sure of a place for a lane that is about to close.
func (s *state) reserve(id string) bool {
	if !s.hasRoomFor(id) {
		return false
	}
	s.touch(id, closed)
	return true
}

// close follows the storing of a failed message's letter.
func (s *state) close(id, letterID string, at Position) {
	l := s.touch(id, closed)
	if _, replayedAlready := l.Approved[letterID]; !replayedAlready {
		l.Phase = closed
	}
	l.markStored(at)
}

// beginParking reports whether messages at those positions may be parked, and if so notes that
// their letters are on the way. It refuses while the lane is finishing, unless they have waited enough.
func (s *state) beginParking(id string, positions []Position, waitedEnough bool) bool {
	l := s.Lanes[id]
	if l == nil || l.Phase == finishing && !waitedEnough {
		return false
	}
	for _, at := range positions {
		m, known := l.Marks[at.Log]
		if !known && s.size() >= fullBytes {
			return false
		}
		l.Marks[at.Log] = mark{Begun: max(m.Begun, at.Offset+1), Stored: m.Stored}
	}
	if s.touch(id, releasing); l.Phase == finishing {
		l.Phase = releasing
	}
	return true
}

// endParking notes that the messages at those positions are letters, or need none. If another
// instance has opened the lane meanwhile, new letters make it release again.
func (s *state) endParking(id string, positions []Position, newLetters bool) {
	if s.Lanes[id] == nil && !newLetters {
		return
	}
	l := s.touch(id, releasing)
	for _, at := range positions {
		l.markStored(at)
	}
}

// request takes in the replay of one of the lane's letters, and reports whether there was room.
func (s *state) request(r Request) bool {
	needsApproval := r.Failed || r.NewKey != ""
	if !s.hasRoomFor(r.Lane) || needsApproval && s.size()+2*len(r.NewKey) > mostBytes {
		return false
	}
	if l := s.Lanes[r.Lane]; l != nil && l.Phase != closed && !needsApproval {
		return true
	}
	l := s.touch(r.Lane, releasing)
	if needsApproval {
		l.Approved[r.LetterID] = []byte(r.NewKey)
	}
	if l.Phase == closed {
		l.Phase = releasing
	}
	return true
}

func (l *lane) markStored(at Position) {
	m := l.Marks[at.Log]
	m.Stored = max(m.Stored, at.Offset+1)
	l.Marks[at.Log] = m
}

// covers reports whether a letter at that position has all earlier ones stored beside it.
func (l *lane) covers(at Position) bool { return at.Offset < l.Marks[at.Log].Stored }

// isParking reports whether a batch of the lane's letters has been begun and not ended.
func (l *lane) isParking() bool {
	for _, m := range l.Marks {
		if m.Begun > m.Stored {
			return true
		}
	}
	return false
}

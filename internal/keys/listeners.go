package keys

import "sync"

// listeners is a set of functions to call at an event.
type listeners struct{ set sync.Map }

// OnCommit has fn called after each transaction that this store begins and commits,
// until stop is called. It must not block.
func (s *Store) OnCommit(fn func()) (stop func()) {
	s.committed.set.Store(&fn, nil)
	return func() { s.committed.set.Delete(&fn) }
}

func (l *listeners) notify() {
	for fn := range l.set.Range {
		(*fn.(*func()))()
	}
}

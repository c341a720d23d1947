package watermill

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/semel-go/semel/store"
)

// firstTries remembers how failed messages first arrived. A Retry further out
// passes the same message in again, as the handler and a Timeout have left it.
// An entry goes when its message is collected.
type firstTries struct {
	count   atomic.Int64 // lets a healthy handler skip the map
	entries sync.Map     // from weak.Pointer[message.Message] to *firstTry
}

type firstTry struct {
	call store.Call
	// timeout is the time that the context had left, or zero if it had no deadline.
	timeout time.Duration
}

func (f *firstTries) add(msg *message.Message, try firstTry) {
	key := weak.Make(msg)
	if _, known := f.entries.LoadOrStore(key, &try); known {
		return
	}
	f.count.Add(1)
	runtime.AddCleanup(msg, func(key weak.Pointer[message.Message]) {
		f.entries.Delete(key)
		f.count.Add(-1)
	}, key)
}

func (f *firstTries) of(msg *message.Message) *firstTry {
	if f.count.Load() == 0 {
		return nil
	}
	entry, _ := f.entries.Load(weak.Make(msg))
	try, _ := entry.(*firstTry)
	return try
}

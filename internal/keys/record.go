package keys

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/store/driver"
)

// State is where a key stands.
type State uint8

// The states of a key. Their numbers are stored.
const (
	StateMissing State = iota
	StateClaimed
	StateDone
	StateReleased
	// stateForgotten reads as missing. It keeps the fence, so that the next holder's
	// is higher even if its clock is behind.
	stateForgotten
)

func (s State) String() string {
	return [...]string{"missing", "claimed", "done", "released", "missing"}[min(s, stateForgotten)]
}

// A record is the Data of an entry. Version 1 is, with numbers as unsigned
// varints and each text behind its length:
//
//	A5 53 01, state, flags, fence
//	if claimed:          holder (8 bytes), token (8 bytes), lease in nanoseconds
//	if flagFingerprint:  settings (4 bytes), sum (32 bytes)
//	if flagHistory:      abandoned, abandonedAlone, count, deadLetters (8 bytes each)
//	name, topic, tenant, detail
//
// Fixed-size numbers are big-endian.
type record struct {
	state State
	// alone marks a claim whose handler is the only one running in its process.
	alone bool
	// resultDropped marks a done record whose result was too large.
	resultDropped bool
	fence         uint64

	holder uint64
	token  driver.Revision // of the write that stored this claim
	lease  time.Duration

	fingerprint canon.Fingerprint
	history
	scope Scope
	// detail is a claim's instance, a release's reason or a commit's result.
	detail []byte
}

// history is what a record hands on to the records that replace it.
type history struct {
	// abandoned counts claims that lapsed, and abandonedAlone those of them that ran alone.
	abandoned, abandonedAlone uint64
	// deadLetters lists the latest deliveries that became dead letters.
	deadLetters []uint64
	// started reports that an earlier holder began the work, and then released the key.
	started bool
}

const (
	formatVersion  = 1
	maxDeadLetters = 64

	flagFingerprint = 1 << 0
	flagHistory     = 1 << 1
	flagAlone       = 1 << 2
	flagDropped     = 1 << 3
	flagStarted     = 1 << 4
)

// recordMark starts every record of this format.
var recordMark = []byte{0xA5, 0x53, formatVersion}

func (r *record) flags() (flags byte) {
	if r.fingerprint.Settings != 0 {
		flags |= flagFingerprint
	}
	if r.abandoned > 0 || len(r.deadLetters) > 0 {
		flags |= flagHistory
	}
	if r.started {
		flags |= flagStarted
	}
	if r.alone {
		flags |= flagAlone
	}
	if r.resultDropped {
		flags |= flagDropped
	}
	return flags
}

func (r *record) encode() []byte {
	const usualFields = 80
	b := make([]byte, 0, usualFields+len(r.scope.Name)+len(r.scope.Topic)+len(r.scope.Tenant)+len(r.detail))
	flags := r.flags()
	b = append(append(b, recordMark...), byte(r.state), flags)
	b = binary.AppendUvarint(b, r.fence)
	if r.state == StateClaimed {
		b = binary.BigEndian.AppendUint64(b, r.holder)
		b = binary.BigEndian.AppendUint64(b, uint64(r.token))
		b = binary.AppendUvarint(b, uint64(r.lease))
	}
	if flags&flagFingerprint != 0 {
		b = append(binary.BigEndian.AppendUint32(b, r.fingerprint.Settings), r.fingerprint.Sum[:]...)
	}
	if flags&flagHistory != 0 {
		b = binary.AppendUvarint(binary.AppendUvarint(b, r.abandoned), r.abandonedAlone)
		b = binary.AppendUvarint(b, uint64(len(r.deadLetters)))
		for _, delivery := range r.deadLetters {
			b = binary.BigEndian.AppendUint64(b, delivery)
		}
	}
	b = appendText(appendText(appendText(b, r.scope.Name), r.scope.Topic), r.scope.Tenant)
	return appendText(b, r.detail)
}

// decodeRecord reads data. The record's detail shares its memory.
func decodeRecord(data []byte) (record, error) {
	if len(data) < len(recordMark) || !bytes.Equal(data[:2], recordMark[:2]) || data[2] == 0 {
		return record{}, ErrForeignData
	}
	if data[2] > formatVersion {
		return record{}, fmt.Errorf("%w (format %d, and this one reads %d)", driver.ErrNewerFormat, data[2], formatVersion)
	}
	in := reader{rest: data[len(recordMark):]}
	head := in.fixed(2)
	r, flags := record{state: State(head[0])}, head[1]
	r.alone, r.resultDropped, r.started = flags&flagAlone != 0, flags&flagDropped != 0, flags&flagStarted != 0
	r.fence = in.number()
	if r.state == StateClaimed {
		r.holder, r.token = in.word(), driver.Revision(in.word())
		r.lease = time.Duration(min(in.number(), uint64(driver.Forever)))
	}
	if flags&flagFingerprint != 0 {
		r.fingerprint = canon.Fingerprint{Settings: binary.BigEndian.Uint32(in.fixed(4)), Sum: [32]byte(in.fixed(32))}
	}
	if flags&flagHistory != 0 {
		r.abandoned, r.abandonedAlone = in.number(), in.number()
		for n := in.number(); n > 0 && !in.short; n-- {
			r.deadLetters = append(r.deadLetters, in.word())
		}
	}
	r.scope = Scope{string(in.text()), string(in.text()), string(in.text())}
	r.detail = in.text()
	if in.short || len(in.rest) > 0 || r.state == StateMissing || r.state > stateForgotten {
		return record{}, ErrForeignData
	}
	return r, nil
}

// reader takes values off the front of a record. Past the end it yields zeros
// and sets short, so that a caller checks once.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) fixed(n int) []byte {
	if len(r.rest) < n {
		r.short = true
		return make([]byte, n)
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) word() uint64 { return binary.BigEndian.Uint64(r.fixed(8)) }

func (r *reader) number() uint64 {
	value, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.short = true
		return 0
	}
	r.rest = r.rest[size:]
	return value
}

func (r *reader) text() []byte {
	size := r.number()
	if size > uint64(len(r.rest)) {
		r.short = true
		return nil
	}
	if size == 0 {
		return nil
	}
	return r.fixed(int(size))
}

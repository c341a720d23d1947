package wire

import "encoding/binary"

// Topic IDs came after Kafka's flexible encoding, in which lengths are varints and
// each structure ends in tagged fields. kafka-go has no such messages for Metadata
// or Fetch, and protocol.Marshal can't write any, so an encoder and a decoder do
// both encodings. Unlike kafka-go's, this decoder trusts no length that it reads.

type encoder struct {
	data     []byte
	flexible bool
}

func newEncoder(flexible bool) *encoder {
	const usualSize = 512
	e := &encoder{data: make([]byte, 0, usualSize), flexible: flexible}
	e.endStruct() // the header
	return e
}

func (e *encoder) int8(v int8)   { e.data = append(e.data, byte(v)) }
func (e *encoder) int32(v int32) { e.data = binary.BigEndian.AppendUint32(e.data, uint32(v)) }
func (e *encoder) int64(v int64) { e.data = binary.BigEndian.AppendUint64(e.data, uint64(v)) }
func (e *encoder) id(v TopicID)  { e.data = append(e.data, v[:]...) }

// count starts an array.
func (e *encoder) count(n int) {
	if e.flexible {
		e.data = binary.AppendUvarint(e.data, uint64(n)+1)
	} else {
		e.int32(int32(n))
	}
}

func (e *encoder) string(s string) {
	if e.flexible {
		e.count(len(s))
	} else {
		e.data = binary.BigEndian.AppendUint16(e.data, uint16(len(s)))
	}
	e.data = append(e.data, s...)
}

func (e *encoder) endStruct() {
	if e.flexible {
		e.int8(0) // no tagged fields
	}
}

// A decoder reads fields in turn. After a bad one it has an err, and reads zeros.
type decoder struct {
	data     []byte
	flexible bool
	err      error
}

func newDecoder(frame []byte, flexible bool) *decoder {
	d := &decoder{data: frame, flexible: flexible}
	d.skipTags() // the header's
	return d
}

// take returns nil for a null field or a bad one.
func (d *decoder) take(n int) []byte {
	if n > len(d.data) {
		d.data, d.err = nil, errNotKafka
	}
	if n < 0 || d.err != nil {
		return nil
	}
	field := d.data[:n:n]
	d.data = d.data[n:]
	return field
}

func (d *decoder) fixed(size int) (v uint64) {
	for _, b := range d.take(size) {
		v = v<<8 | uint64(b)
	}
	return v
}

func (d *decoder) int16() int16 { return int16(d.fixed(2)) }
func (d *decoder) int32() int32 { return int32(d.fixed(4)) }
func (d *decoder) int64() int64 { return int64(d.fixed(8)) }

func (d *decoder) id() (id TopicID) {
	copy(id[:], d.take(len(id)))
	return id
}

func (d *decoder) uvarint() int {
	v, n := binary.Uvarint(d.data)
	if n <= 0 || v > maxResponseBytes {
		d.data, d.err = nil, errNotKafka
		return 0
	}
	d.data = d.data[n:]
	return int(v)
}

// count is the length of an array or of bytes, or -1 for null.
func (d *decoder) count() int {
	if d.flexible {
		return d.uvarint() - 1
	}
	return int(d.int32())
}

func (d *decoder) bytes() []byte { return d.take(d.count()) }

func (d *decoder) string() string {
	if d.flexible {
		return string(d.bytes())
	}
	return string(d.take(int(d.int16())))
}

// skipInt32s passes over an array, and returns its length.
func (d *decoder) skipInt32s() int { return len(d.take(4*d.count())) / 4 }

// structs calls read, which reads the fields, for each element of an array. Nested
// iterators would allocate for each element.
func (d *decoder) structs(read func()) {
	for n := d.count(); n > 0 && d.err == nil; n-- {
		read()
		d.skipTags()
	}
}

func (d *decoder) skipTags() {
	if !d.flexible {
		return
	}
	for n := d.uvarint(); n > 0 && d.err == nil; n-- {
		d.uvarint() // the tag
		d.take(d.uvarint())
	}
}

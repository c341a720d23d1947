package postgres

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel-go/semel/store"
)

// An argument is a parameter in the server's binary format. A nil value is null.
type argument struct {
	oid   uint32
	value []byte
}

func idArgument(id store.ID) argument { return argument{pgtype.UUIDOID, id[:]} }

func textArgument(text string) argument { return argument{pgtype.TextOID, []byte(text)} }

func intArgument(n int64) argument { return argument{pgtype.Int8OID, appendInt(nil, n)} }

// A column says how to send one field of a write, alone or in an array.
type column struct {
	oid, arrayOID uint32
	// encode appends the field, or nothing for null.
	encode func(b []byte, w *store.Write) []byte
}

// updateColumns are the parameters of the statements that write, in order.
var updateColumns = []column{
	{pgtype.UUIDOID, pgtype.UUIDArrayOID, func(b []byte, w *store.Write) []byte { return append(b, w.ID[:]...) }},
	{pgtype.Int8OID, pgtype.Int8ArrayOID, func(b []byte, w *store.Write) []byte { return appendInt(b, w.Token) }},
	{pgtype.ByteaOID, pgtype.ByteaArrayOID, func(b []byte, w *store.Write) []byte { return append(b, w.Data...) }},
	{pgtype.IntervalOID, pgtype.IntervalArrayOID, appendKeep},
	{pgtype.Int8OID, pgtype.Int8ArrayOID, func(b []byte, w *store.Write) []byte { return appendInt(b, w.Expect) }},
}

var insertColumns = updateColumns[:4]

func appendInt[N int64 | store.Revision](b []byte, n N) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(n))
}

// appendKeep leaves the interval's days and months at zero, as their length depends on the zone.
func appendKeep(b []byte, w *store.Write) []byte {
	if w.Keep == store.Forever {
		return b
	}
	return appendInt(appendInt(b, w.Keep.Microseconds()), int64(0))
}

// writeArguments returns scalars for one write, and arrays for more.
func writeArguments(columns []column, writes []*store.Write) []argument {
	arguments := make([]argument, len(columns))
	for i, c := range columns {
		if len(writes) == 1 {
			arguments[i] = argument{c.oid, c.encode(nil, writes[0])}
		} else {
			arguments[i] = argument{c.arrayOID, appendArray(nil, c.oid, writes, c.encode)}
		}
	}
	return arguments
}

func idsArgument(ids []store.ID) argument {
	encode := func(b []byte, id store.ID) []byte { return append(b, id[:]...) }
	return argument{pgtype.UUIDArrayOID, appendArray(nil, pgtype.UUIDOID, ids, encode)}
}

func appendArray[E any](b []byte, elementOID uint32, elements []E, encode func([]byte, E) []byte) []byte {
	const dimensions, mayHoldNulls, lowerBound, null = 1, 1, 1, math.MaxUint32
	const usualElement = 256 // A large first one says little about the rest.
	for _, field := range [...]uint32{dimensions, mayHoldNulls, elementOID, uint32(len(elements)), lowerBound} {
		b = binary.BigEndian.AppendUint32(b, field)
	}
	for i, element := range elements {
		start := len(b) + 4
		b = encode(binary.BigEndian.AppendUint32(b, null), element)
		if len(b) > start {
			binary.BigEndian.PutUint32(b[start-4:], uint32(len(b)-start))
		}
		if i == 0 { // The others are mostly of its size, give or take a few bytes.
			b = slices.Grow(b, min(len(b)-start+8, usualElement)*len(elements))
		}
	}
	return b
}

// decodeEntry copies an entry out of a row, whose revision is null where nothing is stored.
func decodeEntry(row [][]byte) store.Entry {
	entry := store.Entry{ID: store.ID(row[0])}
	if len(row[1]) > 0 {
		entry.Found = true
		entry.Revision = store.Revision(decodeInt(row[1]))
		entry.Age = decodeMicroseconds(row[2])
		entry.Data = append([]byte{}, row[3]...)
	}
	return entry
}

func decodeInt(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }

// decodeMicroseconds is never negative, though a server's clock may step back.
func decodeMicroseconds(b []byte) time.Duration {
	return max(0, time.Duration(decodeInt(b))*time.Microsecond)
}

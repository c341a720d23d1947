package redis

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/semel-go/semel/store"
)

// A keyspace is the prefix of a store's keys. The rest of a key is the ID in
// hexadecimal, with its first byte as a hash tag: "semel:{3f}a09c…". That spreads
// records over 256 of a Cluster's slots, few enough that a batch shares scripts.
type keyspace string

func (k keyspace) key(id store.ID) string { return string(k) + tagged(id[:]) }

func tagged(id []byte) string {
	digits := hex.EncodeToString(id)
	return "{" + digits[:2] + "}" + digits[2:]
}

// id reports false for a key that key didn't make.
func (k keyspace) id(key string) (store.ID, bool) {
	var id store.ID
	digits := strings.Replace(strings.TrimPrefix(key, string(k)+"{"), "}", "", 1)
	raw, err := hex.DecodeString(digits)
	copy(id[:], raw)
	return id, err == nil && k.key(id) == key
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// pattern matches the keys whose ID starts with prefix.
func (k keyspace) pattern(prefix []byte) string {
	start := globEscaper.Replace(string(k))
	if len(prefix) == 0 {
		return start + "{*"
	}
	return start + tagged(prefix) + "*"
}

// A value is a header, a token and the data, with numbers in big-endian order:
//
//	"sml" | version (1) | seconds (4) | microseconds (4) | token (8) | data
//
// The script writes the header, which ends with the server's time.
const (
	magic      = "sml"
	version    = 1
	headerSize = len(magic) + 1 + 8
	tokenSize  = 8
)

// foreignRevision stands for a value that isn't ours. The scripts match no
// revision against such a value.
const foreignRevision store.Revision = 1

func token(revision store.Revision) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(revision)))
}

// milliseconds rounds up, and is empty for [store.Forever].
func milliseconds(keep time.Duration) string {
	if keep == store.Forever {
		return ""
	}
	return strconv.FormatInt(max(keep-1, 0).Milliseconds()+1, 10)
}

// stampOf returns the time in a header, since the Unix epoch.
func stampOf(header []byte) time.Duration {
	seconds, micros := binary.BigEndian.Uint32(header[headerSize-8:]), binary.BigEndian.Uint32(header[headerSize-4:])
	return time.Duration(seconds)*time.Second + time.Duration(micros)*time.Microsecond
}

func foreignEntry(id store.ID) store.Entry {
	return store.Entry{ID: id, Found: true, Revision: foreignRevision}
}

// decodeValue returns the entry that a value holds at the server's time now.
func decodeValue(id store.ID, value []byte, now time.Duration) (store.Entry, error) {
	if len(value) <= headerSize+tokenSize || string(value[:len(magic)]) != magic {
		return foreignEntry(id), nil
	}
	// Text that happens to start with the magic goes on with a printable byte.
	switch found := value[len(magic)]; {
	case found > version && found < ' ':
		return store.Entry{}, fmt.Errorf("redis: record %v has format %d: %w", id, found, store.ErrNewerFormat)
	case found != version:
		return foreignEntry(id), nil
	}
	return store.Entry{
		ID:       id,
		Found:    true,
		Revision: store.Revision(binary.BigEndian.Uint64(value[headerSize:])),
		Data:     value[headerSize+tokenSize:],
		Age:      max(now-stampOf(value), 0),
	}, nil
}

package batch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/snappy"
	"github.com/segmentio/kafka-go/compress"
)

// maxExpanded bounds a batch after decompression.
const maxExpanded = 256 << 20

var errTooLarge = fmt.Errorf("it expands to more than %d MiB", maxExpanded>>20)

func decompress(compression compress.Compression, data []byte) ([]byte, error) {
	codec := compression.Codec()
	switch {
	case compression == compress.None:
		return data, nil
	case compression == compress.Snappy:
		return unsnap(data)
	case codec == nil:
		return nil, fmt.Errorf("compression codec %d is unknown", compression)
	}
	reader := codec.NewReader(bytes.NewReader(data))
	defer reader.Close()
	out, err := io.ReadAll(io.LimitReader(reader, maxExpanded+1))
	if len(out) > maxExpanded {
		return nil, errTooLarge
	}
	return out, err
}

// unsnap reads one snappy block, or Java's framing of several. kafka-go's reader
// would allocate whatever length the data claims.
func unsnap(data []byte) ([]byte, error) {
	const magic, preamble = "\x82SNAPPY\x00", 16
	if len(data) < preamble || !bytes.HasPrefix(data, []byte(magic)) {
		return appendBlock(nil, data)
	}
	var out []byte
	for data = data[preamble:]; len(data) > 0; {
		if len(data) < 4 || int64(binary.BigEndian.Uint32(data)) > int64(len(data)-4) {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.BigEndian.Uint32(data))
		var err error
		if out, err = appendBlock(out, data[4:end]); err != nil {
			return nil, err
		}
		data = data[end:]
	}
	return out, nil
}

func appendBlock(out, block []byte) ([]byte, error) {
	n, err := snappy.DecodedLen(block)
	if err != nil {
		return nil, err
	}
	if n > maxExpanded-len(out) {
		return nil, errTooLarge
	}
	start := len(out)
	out = slices.Grow(out, n)[:start+n]
	_, err = snappy.Decode(out[start:], block)
	return out, err
}

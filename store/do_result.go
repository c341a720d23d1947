package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/semel-go/semel/internal/canon"
)

// ErrResultLost says that the work is done, and that its result could not be
// stored as JSON, or doesn't fit the type that is asked for now.
var ErrResultLost = errors.New("store: the work is done, but its result can't be replayed")

// A stored result is empty for an empty value. Otherwise its first byte names its
// format, and a new format takes a new byte.
const (
	resultBytes = 'b'
	resultJSON  = 'j'
	resultLost  = 'x'
)

// encodeResult returns something to store even with an error, as the work is done.
func encodeResult[R any](value R) ([]byte, error) {
	switch v := any(&value).(type) {
	case *struct{}:
		return nil, nil
	case *[]byte:
		return encodeBytes(*v), nil
	case *json.RawMessage:
		return encodeBytes(*v), nil
	}
	return encodeJSON(value)
}

func encodeBytes(value []byte) []byte {
	if len(value) == 0 {
		return nil
	}
	return slices.Concat([]byte{resultBytes}, value)
}

// encodeJSON takes a copy, whose address lets methods with a pointer receiver count.
func encodeJSON[R any](value R) (data []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil { // The key has to be committed all the same.
			data, err = []byte{resultLost}, fmt.Errorf("%w: encoding it panicked: %v", ErrResultLost, cause)
		}
	}()
	if data, err = canon.Marshal(&value); err != nil {
		return []byte{resultLost}, fmt.Errorf("%w: %w", ErrResultLost, err)
	}
	return slices.Concat([]byte{resultJSON}, data), nil
}

func decodeResult[R any](answer *Answer) (value R, err error) {
	if answer.ResultDropped {
		return value, ErrResultTooLarge
	}
	if _, unwanted := any(value).(struct{}); unwanted || len(answer.Result) == 0 {
		return value, nil
	}
	decoded := new(R)
	if err := decodeInto(decoded, answer.Result[0], answer.Result[1:]); err != nil {
		return value, fmt.Errorf("%w: %w", ErrResultLost, err)
	}
	return *decoded, nil
}

func decodeInto(target any, format byte, data []byte) error {
	switch format {
	case resultJSON:
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber() // A float64 would round what an interface value held.
		return decoder.Decode(target)
	case resultBytes:
		switch v := target.(type) {
		case *[]byte:
			*v = data
		case *json.RawMessage:
			*v = data
		default:
			return fmt.Errorf("it was stored as bytes, which don't fit %T", target)
		}
		return nil
	case resultLost:
		return errors.New("JSON couldn't hold it")
	}
	return fmt.Errorf("its format is %q, from a newer release or from Commit", format)
}

package status

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/store"
)

// indexKeep is how long a consumer that no longer runs stays listed.
const indexKeep = 7 * 24 * time.Hour

// An index is a note with a sorted list of names.
type index struct{ notes.Note }

// consumers lists the names of all consumers in the store.
func consumers(s *store.Store) index {
	return index{notes.Note{Store: s, Consumer: "semel", Kind: "consumers.1", Keep: store.Forever}}
}

// instances lists the keys of one consumer's reports.
func instances(s *store.Store, consumer string) index {
	return index{notes.Note{Store: s, Consumer: consumer, Kind: "instances.1", Keep: indexKeep}}
}

func reportNote(s *store.Store, consumer, key string) notes.Note {
	return notes.Note{Store: s, Consumer: consumer, Kind: "report.1", Key: key, Keep: keep}
}

// decodeNames takes a damaged list for an empty one, which the instances then fill again.
// The names are bytes in the note, as a JSON string would change one that isn't UTF-8.
func decodeNames(data []byte) []string {
	var stored [][]byte
	if json.Unmarshal(data, &stored) != nil {
		return nil
	}
	names := make([]string, len(stored))
	for i, name := range stored {
		names[i] = string(name)
	}
	return names
}

func encodeNames(names []string) []byte {
	stored := make([][]byte, len(names))
	for i, name := range names {
		stored[i] = []byte(name)
	}
	data, _ := json.Marshal(stored) // Bytes always encode.
	return data
}

func (x index) read(ctx context.Context) ([]string, error) {
	data, err := x.Read(ctx)
	return decodeNames(data), err
}

// change removes some names and then adds others, leaving what other writers have added.
func (x index) change(ctx context.Context, remove []string, add ...string) error {
	return x.Update(ctx, func(old []byte) []byte {
		names := slices.DeleteFunc(decodeNames(old), func(name string) bool { return slices.Contains(remove, name) })
		names = append(names, add...)
		slices.Sort(names)
		return encodeNames(slices.Compact(names))
	})
}

// enter adds name, and removes the entries whose note is missing or has outlived its Keep. An
// entry that is removed just as it comes back to life is put back by its next call.
func (x index) enter(ctx context.Context, name string, noteOf func(entry string) notes.Note) error {
	entries, err := x.read(ctx)
	if err != nil {
		return err
	}
	records, err := readEach(ctx, entries, func(ctx context.Context, entry string) (store.Record, error) {
		return noteOf(entry).Record(ctx)
	})
	if err != nil {
		return err
	}
	var expired []string
	for i, entry := range entries {
		if records[i].State == store.StateMissing || records[i].Age > noteOf(entry).Keep {
			expired = append(expired, entry)
		}
	}
	return x.change(ctx, expired, name)
}

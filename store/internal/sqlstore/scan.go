package sqlstore

import (
	"bytes"
	"iter"

	"github.com/semel-go/semel/store"
)

// PageSize is how many entries a scan reads at once.
const PageSize = 256

// Scan is [store.Driver.Scan], given a function that reads the first PageSize entries between two
// IDs, both included, in order.
func Scan(prefix []byte, read func(from, to store.ID) ([]store.Entry, error)) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		from, to := store.ID{}, store.ID(bytes.Repeat([]byte{0xff}, len(store.ID{})))
		copy(from[:], prefix)
		copy(to[:], prefix)
		for more := true; more; {
			page, err := read(from, to)
			if err != nil {
				yield(store.Entry{}, err)
				return
			}
			if more = len(page) == PageSize; more { // The last entry opens the next page.
				from, page = page[PageSize-1].ID, page[:PageSize-1]
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
			}
		}
	}
}

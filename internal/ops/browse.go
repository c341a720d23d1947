package ops

import (
	"context"
	"time"

	"github.com/semel-go/semel/consumer"
)

// A Listing is one page of a selection, with the groups that the selection could be narrowed to.
// It is made in one pass over the letters, in memory that doesn't grow with their number.
type Listing struct {
	// Total counts the letters that are selected but for Reasons and Group, and Tally has their groups.
	Total int
	Tally Tally
	// Selected counts the selected letters, and Newest is the time of the latest of them.
	Selected int
	Newest   time.Time
	// Page has the letters that were asked for, without headers or bodies.
	Page []*consumer.Letter
}

// Browse lists size letters of a selection, after the first skip. It calls progress after each letter.
func (s *System) Browse(ctx context.Context, name string, selection Selection, skip, size int, progress func(*Listing)) (*Listing, error) {
	var listing Listing
	wide := selection
	wide.Reasons, wide.Group = nil, ""
	hasReason := (&Selection{Reasons: selection.Reasons}).matcher()
	return &listing, s.EachLetter(ctx, name, wide, func(l *consumer.Letter) error {
		listing.Total++
		if group := listing.Tally.Add(l); hasReason(l) && (selection.Group == "" || selection.Group == group) {
			listing.add(l, skip, size)
		}
		progress(&listing)
		return nil
	})
}

func (listing *Listing) add(l *consumer.Letter, skip, size int) {
	if listing.Selected++; l.Time.After(listing.Newest) {
		listing.Newest = l.Time
	}
	if listing.Selected > skip && len(listing.Page) < size {
		m := &l.Message
		light := *l
		light.Message = consumer.Message{Topic: m.Topic, Key: m.Key, Position: m.Position, Replays: m.Replays}
		listing.Page = append(listing.Page, &light)
	}
}

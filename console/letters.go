package console

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/internal/redact"
	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/store"
)

const (
	pageSize      = 25
	progressEvery = 250 * time.Millisecond
)

type letterRow struct {
	ID       string          `json:"id"`
	Key      string          `json:"key"`
	Reason   consumer.Reason `json:"reason"`
	Error    string          `json:"error"`
	Attempts int             `json:"attempts"`
	Time     time.Time       `json:"time"`
	Topic    string          `json:"topic"`
}

func rowOf(l *consumer.Letter, longest int) letterRow {
	return letterRow{
		ID: l.ID, Key: text.Short(l.Message.Key, longest), Reason: l.Reason, Error: text.Short(redact.Text(l.Error), longest),
		Attempts: l.Attempts, Time: l.Time, Topic: text.Short(l.Message.Topic, longest),
	}
}

type listingView struct {
	Total      int         `json:"total"`
	Groups     []ops.Group `json:"groups"`
	Selected   int         `json:"selected"`
	Newest     time.Time   `json:"newest"`
	PageSize   int         `json:"page_size"`
	Letters    []letterRow `json:"letters"`
	Unreadable int         `json:"unreadable"`
	NotSetUp   bool        `json:"not_set_up"`
}

func viewOf(listing *ops.Listing) listingView {
	const longestCell = 300
	view := listingView{
		Total: listing.Total, Groups: listing.Tally.Groups(), Selected: listing.Selected, Newest: listing.Newest,
		PageSize: pageSize, Letters: []letterRow{},
	}
	for _, l := range listing.Page {
		view.Letters = append(view.Letters, rowOf(l, longestCell))
	}
	return view
}

// A filter is how a page narrows the letters down.
type filter struct {
	Text   string          `json:"text"`
	Reason consumer.Reason `json:"reason"`
	Group  string          `json:"group"`
}

func (f filter) selection() ops.Selection {
	s := ops.Selection{Text: f.Text, Group: f.Group}
	if f.Reason != "" {
		s.Reasons = []consumer.Reason{f.Reason}
	}
	return s
}

// letters sends the page as soon as it has been read, and then the counts as they grow.
func (c *console) letters(out *reply, r *http.Request, name string) (any, error) {
	query := r.URL.Query()
	page, err := strconv.ParseUint(query.Get("page"), 10, 24)
	if query.Has("page") && err != nil {
		return nil, badRequest("the page must be a whole number")
	}
	selection := filter{query.Get("text"), consumer.Reason(query.Get("reason")), query.Get("group")}.selection()
	sent := time.Now()
	listing, err := c.system.Browse(r.Context(), name, selection, int(max(page, 1)-1)*pageSize, pageSize, func(listing *ops.Listing) {
		if time.Since(sent) >= progressEvery {
			out.progress(viewOf(listing))
			sent = time.Now()
		}
	})
	view := viewOf(listing)
	if shortfall, ok := errors.AsType[*ops.Shortfall](err); ok {
		view.Unreadable = shortfall.Unreadable
	}
	if view.NotSetUp = errors.Is(err, letter.ErrNotSetUp); ops.Failed(err) && !view.NotSetUp {
		return nil, err
	}
	return view, nil
}

type letterView struct {
	letterRow
	Record    string       `json:"record,omitempty"`
	RecordKey string       `json:"record_key,omitempty"`
	Lane      string       `json:"lane,omitempty"`
	Position  string       `json:"position"`
	Published time.Time    `json:"published,omitzero"`
	Replays   int          `json:"replays"`
	Headers   []headerView `json:"headers"`
	Body      bodyView     `json:"body"`
}

func (c *console) letter(_ *reply, r *http.Request, name string) (any, error) {
	var view *letterView
	err := c.system.EachLetter(r.Context(), name, ops.Selection{IDs: []string{r.URL.Query().Get("id")}}, func(l *consumer.Letter) error {
		m := &l.Message
		view = &letterView{
			letterRow: rowOf(l, longestText), RecordKey: textOrHex(string(m.RecordKey)), Position: m.Position.String(),
			Lane: l.Lane, Published: m.Position.Time, Replays: m.Replays, Headers: viewHeaders(m.Headers), Body: viewBody(m.Body),
		}
		if m.ID != (store.ID{}) {
			view.Record = m.ID.String()
		}
		return nil
	})
	if err != nil && !ops.Failed(err) {
		err = refusal{http.StatusNotFound, err.Error()}
	}
	return view, err
}

package nats

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
)

const (
	// roomyInstances is how many full instances fit in a new durable's MaxAckPending.
	roomyInstances = 16
	minAckWait     = 100 * time.Millisecond
	// ackWaitNote is the metadata in which a durable keeps the AckWait that this
	// package gave it. While the two agree, nobody else has chosen one.
	ackWaitNote = "semel.ack_wait"

	maxAckPendingOverLimit jetstream.ErrorCode = 10121
)

// A durable is a JetStream consumer as it is wanted, whether or not it exists.
type durable struct {
	js       jetstream.JetStream
	stream   jetstream.StreamConfig
	name     string
	subjects []string
	// after is the sequence after which it starts, if it has to be created.
	after uint64
}

// A binding is a durable that exists, as it was when it was found.
type binding struct {
	durable
	info *jetstream.ConsumerInfo
}

// durableName is the consumer's name wherever JetStream takes that, so that a
// durable that already has the name is found.
func durableName(name string) string {
	const maxName = 200
	refused := func(r rune) bool {
		return strings.ContainsRune(`.*>/\ `, r) || r == utf8.RuneError || !unicode.IsPrint(r)
	}
	if name == "" || len(name) > maxName || strings.ContainsFunc(name, refused) || letter.IsHashed(name) {
		return letter.Token(name)
	}
	return name
}

func (d durable) String() string {
	return fmt.Sprintf("consumer %q of stream %q", d.name, d.stream.Name)
}

// path names the durable among those of all streams.
func (d durable) path() string { return d.stream.Name + "/" + d.name }

// An unsafeError lists the settings under which a durable could drop messages.
type unsafeError struct {
	durable
	faults []string
}

func (e unsafeError) Error() string {
	return fmt.Sprintf("%v can't be used: %s. Edit it, delete it to have it made again, or choose another name",
		e.durable, strings.Join(e.faults, "; "))
}

// lookUp returns the durable's state, or an [unsafeError].
func (d durable) lookUp(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	found, err := d.js.Consumer(ctx, d.stream.Name, d.name)
	if errors.Is(err, jetstream.ErrNotPullConsumer) {
		return nil, unsafeError{d, []string{"it has a DeliverSubject, and must be a pull consumer"}}
	} else if err != nil {
		return nil, fmt.Errorf("look up %v: %w", d, err)
	}
	if faults := d.safetyFaults(found.CachedInfo().Config); len(faults) > 0 {
		return nil, unsafeError{d, faults}
	}
	return found.CachedInfo(), nil
}

// snapshot is lookUp that reads the stream first, and judges the durable by its present settings.
func (d durable) snapshot(ctx context.Context) (s snapshot, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := d.js.Stream(ctx, d.stream.Name)
	if err != nil {
		return s, fmt.Errorf("look up %v: %w", d, err)
	}
	s.stream, d.stream = stream.CachedInfo(), stream.CachedInfo().Config
	s.durable, err = d.lookUp(ctx)
	return s, err
}

func (d durable) safetyFaults(c jetstream.ConsumerConfig) (faults []string) {
	if c.AckPolicy != jetstream.AckExplicitPolicy {
		faults = append(faults, fmt.Sprintf("AckPolicy is %v, which settles unfinished messages, and must be AckExplicit", c.AckPolicy))
	}
	if c.MaxDeliver > 0 {
		faults = append(faults, fmt.Sprintf("MaxDeliver is %d, which drops a message that has to wait, and must be -1", c.MaxDeliver))
	}
	if c.HeadersOnly {
		faults = append(faults, "HeadersOnly drops every body, and must be off")
	}
	if c.PriorityPolicy != jetstream.PriorityPolicyNone {
		faults = append(faults, "PriorityPolicy is not supported, and must be none")
	}
	// Another stream would keep the backlog for the durable that is made next.
	if d.stream.Retention == jetstream.InterestPolicy {
		const vanishes = ", so it can vanish, and an interest stream then drops its backlog"
		if c.InactiveThreshold > 0 {
			faults = append(faults, fmt.Sprintf("InactiveThreshold is %v%s: remove it, also from the stream's ConsumerLimits", c.InactiveThreshold, vanishes))
		}
		if c.MemoryStorage {
			faults = append(faults, "MemoryStorage is on"+vanishes+": turn it off")
		}
	}
	return faults
}

func (d durable) checkNotPaused(info *jetstream.ConsumerInfo) error {
	if !info.Paused {
		return nil
	}
	return fmt.Errorf("%v is paused until %s: to go on sooner, run nats consumer resume %s %s",
		d, info.TimeStamp.Add(info.PauseRemaining).Format(time.RFC3339), d.stream.Name, d.name)
}

func filtersOf(c jetstream.ConsumerConfig) []string {
	if c.FilterSubject != "" {
		return []string{c.FilterSubject}
	}
	return c.FilterSubjects
}

// find is lookUp that also wants the right subjects. Those are checked at start
// alone, so that a filter can be changed ahead of a new release.
func (d durable) find(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	info, err := d.lookUp(ctx)
	if err != nil {
		return nil, err
	}
	if has, wanted := d.selected(filtersOf(info.Config)), d.selected(d.subjects); !slices.Equal(has, wanted) {
		return nil, unsafeError{d, []string{fmt.Sprintf("its FilterSubjects select %q, and must select %q", has, wanted)}}
	}
	return info, nil
}

// selected gives filters that select the same messages the same form.
func (d durable) selected(filters []string) []string {
	if len(filters) == 0 || slices.Equal(filters, []string{">"}) {
		filters = d.stream.Subjects
	}
	return slices.Sorted(slices.Values(filters))
}

// check passes when the durable is fit for use, or can be created so. If it exists, it also returns its state.
func (d durable) check(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	info, err := d.find(ctx)
	if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return info, err
	}
	if limit := d.stream.ConsumerLimits.InactiveThreshold; limit > 0 && d.stream.Retention == jetstream.InterestPolicy {
		return nil, fmt.Errorf("stream %q would delete consumer %q with its backlog after a stop of %v: "+
			"remove InactiveThreshold from the stream's ConsumerLimits, or give it limits retention", d.stream.Name, d.name, limit)
	}
	return nil, nil
}

// checkRunning is check that also fails while the durable is paused.
func (d durable) checkRunning(ctx context.Context) error {
	info, err := d.check(ctx)
	if info == nil {
		return err
	}
	return d.checkNotPaused(info)
}

// bind finds the durable or creates it.
func (d durable) bind(ctx context.Context, sub consumer.Subscription) (binding, error) {
	ackWait := max(sub.Lease, minAckWait)
	info, err := d.find(ctx)
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound):
		err = d.create(ctx, ackWait, min(sub.MaxInFlight, math.MaxInt32/roomyInstances)*roomyInstances)
	case err != nil:
	case info.Config.AckWait != ackWait && info.Config.Metadata[ackWaitNote] == info.Config.AckWait.String():
		info.Config.AckWait, info.Config.Metadata[ackWaitNote] = ackWait, ackWait.String()
		if _, err = d.js.UpdateConsumer(ctx, d.stream.Name, info.Config); err != nil {
			err = fmt.Errorf("set the AckWait of %v to the lease, %v: %w", d, ackWait, err)
		}
	default:
		return binding{d, info}, nil
	}
	if err == nil {
		info, err = d.find(ctx)
	}
	return binding{d, info}, err
}

func (d durable) create(ctx context.Context, ackWait time.Duration, maxAckPending int) error {
	config := jetstream.ConsumerConfig{
		Durable: d.name, AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait,
		MaxDeliver: -1, MaxAckPending: maxAckPending, Metadata: map[string]string{ackWaitNote: ackWait.String()},
	}
	if d.after > 0 {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, d.after+1
	}
	// Permissions can name a single filter, but only in this field.
	if len(d.subjects) == 1 {
		config.FilterSubject = d.subjects[0]
	} else {
		config.FilterSubjects = d.subjects
	}
	_, err := d.js.CreateConsumer(ctx, d.stream.Name, config)
	if hasCode(err, maxAckPendingOverLimit) {
		config.MaxAckPending = 0 // the server's choice, within its limits
		_, err = d.js.CreateConsumer(ctx, d.stream.Name, config)
	}
	if err != nil && !errors.Is(err, jetstream.ErrConsumerExists) {
		return fmt.Errorf("create %v: %w; allow that, or create it yourself as a durable pull consumer of %q with AckExplicit and MaxDeliver -1",
			d, err, d.selected(d.subjects))
	}
	return nil
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == code
}

// ackDeadline is the shortest time that the server waits for a sign of progress.
func ackDeadline(c jetstream.ConsumerConfig) time.Duration {
	return slices.Min(append([]time.Duration{c.AckWait}, c.BackOff...))
}

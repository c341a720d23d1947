package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/letter"
)

const letterStreamPrefix = "SEMEL_DEAD_"

// An account that requires a size for every stream gets one between these.
const leastLetterBytes, mostLetterBytes = 1 << 20, 256 << 20

// letterStream returns the named consumer's dead-letter stream as it would be created.
func (s *Source) letterStream(js jetstream.JetStream, name string, replicas int) *letterStream {
	token := letter.Token(name)
	return &letterStream{js: js, consumer: name, config: jetstream.StreamConfig{
		Name: letterStreamPrefix + token, Subjects: []string{s.config.DeadLetterPrefix + "." + token + ".>"},
		Description: "Dead letters and replays of a semel consumer",
		Retention:   jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage, Replicas: max(replicas, 1),
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowDirect: true,
	}}
}

// open finds the stream, and takes its settings as they are.
func (s *letterStream) open(ctx context.Context) error {
	stream, err := s.js.Stream(ctx, s.config.Name)
	if err != nil {
		return fmt.Errorf("look up the dead-letter stream %q: %w", s.config.Name, err)
	}
	s.config = stream.CachedInfo().Config
	if len(s.config.Subjects) != 1 || !strings.HasSuffix(s.config.Subjects[0], ".>") {
		return fmt.Errorf("the dead-letter stream %q holds %q: give it one subject that ends in .>", s.config.Name, s.config.Subjects)
	}
	s.root = strings.TrimSuffix(s.config.Subjects[0], ".>")
	return nil
}

// check passes when the stream is fit for use, or nothing is in the way of creating it.
func (s *letterStream) check(ctx context.Context, source string) error {
	err := s.open(ctx)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return s.prepare(ctx)
	} else if err != nil {
		return err
	}
	if err := s.checkSettings(); err != nil {
		return err
	}
	if source != "" {
		err = s.replayDurable(letter.Token(source)).checkRunning(ctx)
	}
	_, unread := s.checkUnreadReplays(ctx, source)
	return errors.Join(err, unread)
}

// create finds the stream or creates it, and refuses one that could lose letters.
func (s *letterStream) create(ctx context.Context) error {
	err := s.open(ctx)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if err = s.prepare(ctx); err == nil {
			if _, err = s.js.CreateStream(ctx, s.config); err != nil {
				err = s.refusal(err)
			}
		}
		// Another instance may have made it meanwhile.
		if missing := s.open(ctx); err == nil || missing == nil {
			err = missing
		}
	}
	if err != nil {
		return err
	}
	return s.checkSettings()
}

// prepare looks for what would keep the stream from being created, and gives it a size if it needs one.
func (s *letterStream) prepare(ctx context.Context) error {
	subject := s.config.Subjects[0]
	if checkSubjects(s.config.Subjects) != nil || strings.Contains(subject, "*") {
		return fmt.Errorf("dead letters can't go to %q: set Config.DeadLetterPrefix to words joined by dots, with no wildcard", subject)
	}
	names, err := streamsOf(ctx, s.js, subject)
	if err != nil {
		return err
	}
	for _, name := range names {
		if name != s.config.Name {
			return fmt.Errorf("stream %q would take the dead letters on %q: set Config.DeadLetterPrefix to one outside its subjects, "+
				"narrow those, or give consumer.Config.DeadLetter another sink", name, subject)
		}
	}
	return s.fitAccount(ctx)
}

func (s *letterStream) fitAccount(ctx context.Context) error {
	account, err := s.js.AccountInfo(ctx)
	if err != nil {
		return err
	}
	// An account with tiers has limits for each number of replicas, and counts one copy.
	tier, copies := account.Tier, int64(s.config.Replicas)
	if own, ok := account.Tiers[fmt.Sprint("R", copies)]; ok {
		tier, copies = own, 1
	}
	if limits := tier.Limits; limits.MaxBytesRequired {
		size := int64(mostLetterBytes)
		if limits.MaxStore >= 0 { // Most of the room is left for the user's own streams.
			size = min(size, (limits.MaxStore-int64(tier.ReservedStore))/copies/4)
		}
		if limits.StoreMaxStreamBytes > 0 {
			size = min(size, limits.StoreMaxStreamBytes)
		}
		if s.config.MaxBytes = max(size, leastLetterBytes); size < leastLetterBytes {
			return s.refusal(errors.New("the account requires a size for it (max_bytes_required), and has too little storage left"))
		}
	}
	if limit := tier.Limits.MaxStreams; limit > 0 && tier.Streams >= limit {
		return s.refusal(fmt.Errorf("the account has reached its limit of %d streams", limit))
	}
	return nil
}

func (s *letterStream) refusal(cause error) error {
	size := ""
	if s.config.MaxBytes > 0 {
		size = fmt.Sprint(" --max-bytes ", s.config.MaxBytes)
	}
	return fmt.Errorf("create the dead-letter stream: %w; mend that and start again, or create it as a user who may: nats stream add %s --subjects '%s' "+
		"--retention work --storage file --replicas %d%s --max-msgs-per-subject 1 --discard new --allow-direct --defaults",
		cause, s.config.Name, s.config.Subjects[0], s.config.Replicas, size)
}

func (s *letterStream) checkSettings() error {
	c := s.config
	var needs []string
	for _, rule := range []struct {
		broken bool
		need   string
	}{
		{c.Retention != jetstream.WorkQueuePolicy, "Retention WorkQueue"},
		{c.Storage != jetstream.FileStorage, "Storage File"},
		{c.PersistMode == jetstream.AsyncPersistMode, "the default PersistMode"},
		{c.MaxAge != 0, "no MaxAge"},
		{c.Discard != jetstream.DiscardNew, "Discard New"},
		{c.MaxMsgsPerSubject != 1 || c.DiscardNewPerSubject, "MaxMsgsPerSubject 1 without DiscardNewPerSubject"},
		{!c.AllowDirect, "AllowDirect"},
		{c.NoAck || c.Sealed || c.DenyDelete || c.DenyPurge || c.SubjectTransform != nil, "none of NoAck, Sealed, DenyDelete, DenyPurge and SubjectTransform"},
	} {
		if rule.broken {
			needs = append(needs, rule.need)
		}
	}
	if len(needs) > 0 {
		return fmt.Errorf("the dead-letter stream %q could lose letters or hold on to them: it needs %s", c.Name, strings.Join(needs, ", "))
	}
	return nil
}

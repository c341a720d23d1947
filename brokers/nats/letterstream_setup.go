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

func (s *Source) letterStreamConfig(name string, replicas int) jetstream.StreamConfig {
	token := letter.Token(name)
	return jetstream.StreamConfig{
		Name: letterStreamPrefix + token, Subjects: []string{s.config.DeadLetterPrefix + "." + token + ".>"},
		Description: "Dead letters and replays of a semel consumer",
		Retention:   jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage, Replicas: replicas,
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowDirect: true,
	}
}

// openLetterStream finds the stream, and takes its subjects as they are.
func openLetterStream(ctx context.Context, js jetstream.JetStream, name string) (*letterStream, error) {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("look up the dead-letter stream %q: %w", name, err)
	}
	s := &letterStream{js: js, config: stream.CachedInfo().Config}
	if len(s.config.Subjects) != 1 || !strings.HasSuffix(s.config.Subjects[0], ".>") {
		return nil, fmt.Errorf("the dead-letter stream %q holds %q: give it one subject that ends in .>", name, s.config.Subjects)
	}
	s.root = strings.TrimSuffix(s.config.Subjects[0], ".>")
	return s, nil
}

// checkLetterStream passes when the stream is fit for use, or nothing is in the way of creating it.
func checkLetterStream(ctx context.Context, js jetstream.JetStream, want jetstream.StreamConfig, source string) error {
	s, err := openLetterStream(ctx, js, want.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return checkLetterSubject(ctx, js, want)
	} else if err != nil {
		return err
	}
	if err := s.checkSettings(); err != nil {
		return err
	}
	if source != "" {
		err = s.replayDurable(source).check(ctx)
	}
	return errors.Join(err, s.checkWaitingReplays(ctx))
}

func checkLetterSubject(ctx context.Context, js jetstream.JetStream, want jetstream.StreamConfig) error {
	subject := want.Subjects[0]
	if checkSubjects(want.Subjects) != nil || strings.Contains(subject, "*") {
		return fmt.Errorf("dead letters can't go to %q: set Config.DeadLetterPrefix to words joined by dots, with no wildcard", subject)
	}
	names, err := streamsOf(ctx, js, subject)
	if err != nil {
		return err
	}
	for _, name := range names {
		if name != want.Name {
			return fmt.Errorf("stream %q would take the dead letters on %q: set Config.DeadLetterPrefix to one outside its subjects, "+
				"narrow those, or give consumer.Config.DeadLetter another sink", name, subject)
		}
	}
	return nil
}

// createLetterStream finds the stream or creates it, and refuses one that could lose letters.
func createLetterStream(ctx context.Context, js jetstream.JetStream, want jetstream.StreamConfig) (*letterStream, error) {
	s, err := openLetterStream(ctx, js, want.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if err := checkLetterSubject(ctx, js, want); err != nil {
			return nil, err
		}
		if _, err := js.CreateStream(ctx, want); err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return nil, fmt.Errorf("create the dead-letter stream: %w; allow that, or create it yourself: nats stream add %s --subjects '%s' "+
				"--retention work --storage file --replicas %d --max-msgs-per-subject 1 --discard new --allow-direct --defaults",
				err, want.Name, want.Subjects[0], want.Replicas)
		}
		s, err = openLetterStream(ctx, js, want.Name)
	}
	if err != nil {
		return nil, err
	}
	return s, s.checkSettings()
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

package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/letter"
)

const boxPrefix = "SEMEL_DEAD_"

func (s *Source) boxConfig(name string, replicas int) jetstream.StreamConfig {
	token := letter.Token(name)
	return jetstream.StreamConfig{
		Name: boxPrefix + token, Subjects: []string{s.config.DeadLetterPrefix + "." + token + ".>"},
		Description: "Dead letters and replays of a semel consumer",
		Retention:   jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage, Replicas: replicas,
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowDirect: true,
	}
}

// openBox finds the stream, and takes its subjects as they are.
func openBox(ctx context.Context, js jetstream.JetStream, name string) (*box, error) {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("look up the dead-letter stream %q: %w", name, err)
	}
	b := &box{js: js, config: stream.CachedInfo().Config}
	if len(b.config.Subjects) != 1 || !strings.HasSuffix(b.config.Subjects[0], ".>") {
		return nil, fmt.Errorf("the dead-letter stream %q holds %q: give it one subject that ends in .>", name, b.config.Subjects)
	}
	b.root = strings.TrimSuffix(b.config.Subjects[0], ".>")
	return b, nil
}

// checkBox passes when the stream is fit for use, or nothing is in the way of creating it.
func checkBox(ctx context.Context, js jetstream.JetStream, want jetstream.StreamConfig, source string) error {
	b, err := openBox(ctx, js, want.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return checkBoxSubject(ctx, js, want)
	} else if err != nil {
		return err
	}
	if err := b.checkSettings(); err != nil {
		return err
	}
	if source != "" {
		err = b.replayDurable(source).check(ctx)
	}
	return errors.Join(err, b.checkRoutes(ctx))
}

func checkBoxSubject(ctx context.Context, js jetstream.JetStream, want jetstream.StreamConfig) error {
	subject := want.Subjects[0]
	if checkSubjects(want.Subjects) != nil || strings.Contains(subject, "*") {
		return fmt.Errorf("dead letters can't go to %q: set Config.DeadLetterPrefix to words joined by dots, with no wildcard", subject)
	}
	names, err := holders(ctx, js, subject)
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

// createBox finds the stream or creates it, and refuses one that could lose letters.
func createBox(ctx context.Context, js jetstream.JetStream, want jetstream.StreamConfig) (*box, error) {
	b, err := openBox(ctx, js, want.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if err := checkBoxSubject(ctx, js, want); err != nil {
			return nil, err
		}
		if _, err := js.CreateStream(ctx, want); err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return nil, fmt.Errorf("create the dead-letter stream: %w; allow that, or create it yourself: nats stream add %s --subjects '%s' "+
				"--retention work --storage file --replicas %d --max-msgs-per-subject 1 --discard new --allow-direct --defaults",
				err, want.Name, want.Subjects[0], want.Replicas)
		}
		b, err = openBox(ctx, js, want.Name)
	}
	if err != nil {
		return nil, err
	}
	return b, b.checkSettings()
}

func (b *box) checkSettings() error {
	c := b.config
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

package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/store"
)

// findStream returns the settings of the one stream that holds config's subjects.
func findStream(ctx context.Context, js jetstream.JetStream, config Config) (jetstream.StreamConfig, error) {
	var none jetstream.StreamConfig
	if err := checkSubjects(config.Subjects); err != nil {
		return none, err
	}
	name := config.Stream
	if name == "" {
		if len(config.Subjects) == 0 {
			return none, errors.New("nothing to read: set Config.Subjects or Config.Stream")
		}
		var err error
		if name, err = soleStreamOf(ctx, js, config.Subjects); err != nil {
			return none, err
		}
	}

	stream, err := js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return none, fmt.Errorf("stream %q: %w: create it, or correct Config.Stream", name, err)
	} else if err != nil {
		return none, fmt.Errorf("look up stream %q: %w", name, err)
	}
	found := stream.CachedInfo().Config
	if storesUnlistedSubjects(found) {
		return found, nil
	}
	for _, subject := range config.Subjects {
		if !slices.ContainsFunc(found.Subjects, func(held string) bool { return overlap(held, subject) }) {
			return none, fmt.Errorf("stream %q holds %q, not %q: add the subject to it, or correct Config.Subjects", name, found.Subjects, subject)
		}
	}
	return found, nil
}

func storesUnlistedSubjects(c jetstream.StreamConfig) bool {
	return c.Mirror != nil || len(c.Sources) > 0 || c.SubjectTransform != nil
}

// horizon says for how long the stream can deliver a message again, and why.
func horizon(c jetstream.StreamConfig) (time.Duration, string) {
	// A message that is delivered just before it expires can still wait for its turn here.
	const waitInLane = 2 * time.Hour
	switch name := "stream " + c.Name; {
	case c.MaxAge == 0 || c.MaxAge > store.Forever-waitInLane:
		return store.Forever, name + " has no MaxAge"
	case c.AllowMsgTTL:
		return store.Forever, name + " has AllowMsgTTL, so a message with Nats-TTL: never outlives its MaxAge"
	case c.Mirror != nil || len(c.Sources) > 0:
		return store.Forever, name + " is a mirror or has sources, from which a message can come again after its MaxAge"
	default:
		return c.MaxAge + waitInLane, "MaxAge of " + name
	}
}

func soleStreamOf(ctx context.Context, js jetstream.JetStream, subjects []string) (string, error) {
	var all []string
	for _, subject := range subjects {
		names, err := streamsOf(ctx, js, subject)
		if err != nil {
			return "", err
		}
		names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, letterStreamPrefix) })
		if len(names) == 0 {
			return "", fmt.Errorf("no stream holds subject %q: create one (nats stream add --subjects %[1]q), or correct Config.Subjects", subject)
		}
		all = append(all, names...)
	}
	slices.Sort(all)
	if all = slices.Compact(all); len(all) > 1 {
		return "", fmt.Errorf("subjects %q are spread over streams %q: run a consumer for each stream, with Config.Stream", subjects, all)
	}
	return all[0], nil
}

// streamsOf names the streams that take some of what subject matches.
func streamsOf(ctx context.Context, js jetstream.JetStream, subject string) ([]string, error) {
	names, err := collect(js.StreamNames(ctx, jetstream.WithStreamListSubject(subject)))
	if err != nil {
		return nil, fmt.Errorf("find the stream of subject %q: %w", subject, err)
	}
	return names, nil
}

// durablesOn names a stream's consumers.
func durablesOn(ctx context.Context, js jetstream.JetStream, name string) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := js.Stream(ctx, name)
	if err == nil {
		names, err = collect(stream.ConsumerNames(ctx))
	}
	if err != nil {
		return nil, fmt.Errorf("list the consumers of stream %q, which needs $JS.API.CONSUMER.NAMES.%[1]s: %w", name, err)
	}
	return names, nil
}

func collect(lister jetstream.StreamNameLister) (names []string, err error) {
	for name := range lister.Name() {
		names = append(names, name)
	}
	return names, lister.Err()
}

func checkSubjects(subjects []string) error {
	for i, subject := range subjects {
		tokens := strings.Split(subject, ".")
		if slices.Contains(tokens, "") || slices.Contains(tokens[:len(tokens)-1], ">") || strings.ContainsFunc(subject, unicode.IsSpace) {
			return fmt.Errorf("%q is not a subject: write words joined by dots, with no spaces, and > only at the end", subject)
		}
		for _, earlier := range subjects[:i] {
			if overlap(earlier, subject) {
				return fmt.Errorf("subjects %q and %q overlap, which JetStream forbids: keep the wider one", earlier, subject)
			}
		}
	}
	return nil
}

// overlap reports whether some subject matches both patterns.
func overlap(a, b string) bool {
	as, bs := strings.Split(a, "."), strings.Split(b, ".")
	for i := range min(len(as), len(bs)) {
		if as[i] == ">" || bs[i] == ">" {
			return true
		}
		if as[i] != bs[i] && as[i] != "*" && bs[i] != "*" {
			return false
		}
	}
	return len(as) == len(bs)
}

// covers reports whether each of the patterns is wholly within one of the filters.
func covers(filters []string, patterns ...string) bool {
	for _, pattern := range patterns {
		if !slices.ContainsFunc(filters, func(filter string) bool { return within(pattern, filter) }) {
			return false
		}
	}
	return true
}

// within reports whether every subject that matches pattern matches filter.
func within(pattern, filter string) bool {
	ps, fs := strings.Split(pattern, "."), strings.Split(filter, ".")
	for i := range min(len(ps), len(fs)) {
		if fs[i] == ">" {
			return true
		}
		if ps[i] == ">" || ps[i] != fs[i] && fs[i] != "*" {
			return false
		}
	}
	return len(ps) == len(fs)
}

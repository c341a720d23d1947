package consumer

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/semel-go/semel/internal/canon"
)

// idNames are the endings of names that usually hold a message's own ID, likeliest first,
// in lower case and without separators. Others that end in "id" tend to name an entity.
var idNames = []string{"idempotencykey", "eventid", "messageid", "msgid", "webhookid", "deliveryid", "githubdelivery", "^id", "^uuid", "^guid"}

var dropSeparators = strings.NewReplacer("-", "", "_", "", ".", "")

// keyAdvice says how to give m a key, and names a header or a field that looks like its ID.
func keyAdvice(m *Message) string {
	candidates := map[string]string{} // from a selector as it is written, to the name in it
	for _, h := range m.Headers {
		if h.Value != "" {
			candidates[fmt.Sprintf("consumer.Header(%q)", h.Name)] = h.Name
		}
	}
	var addFields func(prefix string, object []byte)
	addFields = func(prefix string, object []byte) {
		var members map[string]json.RawMessage
		_ = json.Unmarshal(object, &members) // Anything else has no fields.
		for name, value := range members {
			if isIDName(name) && hasValue(m, prefix+name) {
				candidates[fmt.Sprintf("consumer.Field(%q)", prefix+name)] = name
			} else if prefix == "" && slices.Contains([]string{"payload", "meta", "metadata", "header", "headers"}, name) {
				addFields(name+".", value)
			}
		}
	}
	addFields("", m.Body)

	selectors := slices.Sorted(maps.Keys(candidates))
	slices.Reverse(selectors) // Headers come first.
	for _, ending := range idNames {
		for _, selector := range selectors {
			if hasEnding(candidates[selector], ending) {
				return fmt.Sprintf("set Config.Key to %.200s, if that is unique to the event and not just to its entity", selector)
			}
		}
	}
	return "send an Idempotency-Key header, or set Config.Key"
}

func hasValue(m *Message, path string) bool {
	_, err := canon.Lookup(m.Body, path)
	return err == nil
}

func isIDName(name string) bool {
	return slices.ContainsFunc(idNames, func(ending string) bool { return hasEnding(name, ending) })
}

// hasEnding takes ^ for the start of the name.
func hasEnding(name, ending string) bool {
	return strings.HasSuffix("^"+dropSeparators.Replace(strings.ToLower(name)), ending)
}

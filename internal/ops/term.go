package ops

import (
	"encoding/hex"
	"regexp"
	"strconv"
	"strings"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

// A term is what an operator typed, in each way that it can be read. Any term may be a key.
type term struct {
	key string
	// trimmed is compared with positions as they are printed.
	trimmed  string
	letter   string
	record   *store.ID
	position *consumer.Position
}

var positionForm = regexp.MustCompile(`^(\S+)/([0-9]{1,9})/([0-9]{1,18})$`)

func readTerm(typed string) term {
	t := term{key: typed, trimmed: strings.TrimSpace(typed)}
	lower := strings.ToLower(t.trimmed)
	if letter.IsID(lower) {
		t.letter = lower
	}
	// A downstream system may show a record's ID as a UUID.
	if id, err := hex.DecodeString(strings.ReplaceAll(lower, "-", "")); err == nil && len(id) == len(store.ID{}) {
		t.record = new(store.ID(id))
	}
	if match := positionForm.FindStringSubmatch(t.trimmed); match != nil {
		// The form admits only numbers that fit.
		partition, _ := strconv.Atoi(match[2])
		offset, _ := strconv.ParseInt(match[3], 10, 64)
		t.position = &consumer.Position{Stream: match[1], Partition: partition, Offset: offset}
	}
	return t
}

// names reports whether the term is one of a message's names.
func (t *term) names(key, record, position string) bool {
	return key == t.key || position == t.trimmed || t.record != nil && record == t.record.String()
}

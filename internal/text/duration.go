package text

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/semel-go/semel/store"
)

const day = 24 * time.Hour

// A Duration is a flag's value: what [time.ParseDuration] takes, with days in
// front if need be, or "forever".
type Duration time.Duration

var leadingDays = regexp.MustCompile(`^([0-9.]+)d(?:ays?)?(.*)$`)

// Set parses s, which must come to more than zero.
func (d *Duration) Set(s string) error {
	s = strings.ReplaceAll(strings.TrimSpace(s), " ", "")
	if s == "forever" {
		*d = Duration(store.Forever)
		return nil
	}
	days, rest := "0", s
	if match := leadingDays.FindStringSubmatch(s); match != nil {
		days, rest = match[1], "0s"+match[2]
	}
	daysAsHours, daysErr := time.ParseDuration(days + "h")
	part, restErr := time.ParseDuration(rest)
	if daysErr != nil || restErr != nil || part < 0 || daysAsHours > (store.Forever-part)/24 || daysAsHours+part == 0 {
		return errors.New("write a duration above zero, such as 90s, 15m, 12h, 7d or 1d12h, or forever")
	}
	*d = Duration(24*daysAsHours + part)
	return nil
}

// Type names the value in the command's help.
func (*Duration) Type() string { return "duration" }

// String rounds to what a person wants to know.
func (d Duration) String() string {
	switch t := time.Duration(d); {
	case t == 0:
		return "0"
	case t == store.Forever:
		return "forever"
	case t >= day:
		return fmt.Sprintf("%dd%dh", t/day, t%day/time.Hour)
	case t >= time.Hour:
		return fmt.Sprintf("%dh%dm", t/time.Hour, t%time.Hour/time.Minute)
	case t >= time.Second:
		return t.Truncate(time.Second).String()
	default:
		return t.Truncate(time.Millisecond).String()
	}
}

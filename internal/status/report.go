// Package status is how running instances tell operators what they are doing. Each writes a
// small report to the store every few seconds. Two kinds of index lead to the reports, so
// that reading them takes a few round trips however many records the store has.
package status

import (
	"time"
)

const (
	// Every is the time between an instance's reports.
	Every = 2 * time.Second
	// GoneAfter is the age at which a report no longer stands for a running instance.
	GoneAfter = 20 * time.Second
	// MaxFailing is how many failing messages a report names.
	MaxFailing = 10
	// keep is how long the last report of an instance that died stays to be seen.
	keep = 10 * time.Minute
)

// A State is what an instance, or a consumer, is doing.
type State string

// The states. Instances report the first five.
const (
	Running    State = "running"
	StandingBy State = "standing by"
	Paused     State = "paused"
	Outage     State = "outage"
	Stopping   State = "stopping"
	// Gone is an instance whose reports ended without a clean stop.
	Gone State = "gone"
	// NotRunning is a consumer with no live instance.
	NotRunning State = "not running"
)

// A Report is what one instance is doing. It is stored as JSON, in a note whose kind has
// the version. Fields may be added, and a reader ignores those that it doesn't know.
type Report struct {
	// Instance is the host and the process ID.
	Instance string `json:"instance"`
	Broker   string `json:"broker"`
	State    State  `json:"state"`
	Why      string `json:"why,omitempty"`

	// Waiting messages are still at the broker. Held ones are fetched and not yet finished.
	Waiting int64 `json:"waiting"`
	Held    int   `json:"held"`
	// Retrying and Parked count lanes.
	Retrying int `json:"retrying"`
	Parked   int `json:"parked"`
	// PerSecond is how many messages were finished a second since the report before.
	PerSecond float64 `json:"per_second"`
	// Finished and Letters count from the instance's start.
	Finished int64 `json:"finished"`
	Letters  int64 `json:"letters"`

	// Oldest is the held message that was fetched first.
	Oldest *Message `json:"oldest,omitempty"`
	// Failing has the first messages of the lanes that have been retrying for longest.
	Failing []Message `json:"failing,omitempty"`
}

// A Message is one that an instance holds.
type Message struct {
	Position string `json:"position"`
	Topic    string `json:"topic"`
	Key      string `json:"key,omitempty"`
	Record   string `json:"record,omitempty"`
	// Lane is the ordering key.
	Lane string `json:"lane,omitempty"`
	// Seconds is the time since it was fetched. No clock of one host is compared with another's.
	Seconds  float64 `json:"seconds"`
	Attempts int     `json:"attempts"`
	// Behind counts the messages that wait behind it in its lane.
	Behind int    `json:"behind"`
	Error  string `json:"error,omitempty"`
}

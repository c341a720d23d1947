package offsets_test

import (
	"fmt"

	"github.com/semel-go/semel/brokers/offsets"
)

func ExampleTracker() {
	tracker := offsets.NewTracker(10)
	// A Source hands each receipt to the engine, together with its message.
	slow, quick := tracker.Track(10), tracker.Track(11)
	tracker.MoveTo(15) // offsets 12 to 14 hold nothing to deliver

	quick.Ack()
	fmt.Println("commit", tracker.Watermark())
	slow.Ack()
	fmt.Println("commit", tracker.Watermark())
	// Output:
	// commit 10
	// commit 15
}

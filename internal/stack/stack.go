// Package stack spares short-lived goroutines the cost of growing their stacks.
package stack

// Grow has the goroutine's stack grow in one step, while it has few frames to move.
// On the way to a store it would otherwise be moved twice from deep down, which takes
// as long as a claim and a commit in memory.
func Grow() { reserve(false) }

// reserve has a large frame, which it has no need to use.
//
//go:noinline
func reserve(use bool) byte {
	if !use {
		return 0
	}
	var frame [4 << 10]byte
	return first(&frame)
}

//go:noinline
func first(frame *[4 << 10]byte) byte { return frame[0] }

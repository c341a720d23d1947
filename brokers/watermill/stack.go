package watermill

// growStack has the goroutine's stack grow in one step, while it has few frames to
// move. The router starts a goroutine for each message, whose stack would otherwise
// be moved twice from deep down, which takes as long as the rest of the middleware.
// The frame has only to be reserved, so callers pass false.
//
//go:noinline
func growStack(use bool) byte {
	if !use {
		return 0
	}
	var frame [4 << 10]byte
	return first(&frame)
}

//go:noinline
func first(frame *[4 << 10]byte) byte { return frame[0] }

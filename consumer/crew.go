package consumer

// A crew runs tasks concurrently on goroutines that it keeps until it is dismissed.
// A new goroutine has to grow its stack, which costs as much as a quick handler.
type crew struct{ tasks chan func() }

func (c *crew) start(task func()) {
	if c.tasks == nil {
		c.tasks = make(chan func())
	}
	select {
	case c.tasks <- task:
	default:
		go func() {
			task()
			for task := range c.tasks {
				task()
			}
		}()
	}
}

func (c *crew) dismiss() {
	if c.tasks != nil {
		close(c.tasks)
	}
}

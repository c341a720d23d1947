package consumer

// A Selector reads a key, a scope, a tenant or an ordering key from a message,
// which it must not change.
type Selector func(m *Message) (string, error)

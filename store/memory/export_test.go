package memory

import "github.com/semel-go/semel/store"

// NewLocalDriver returns the driver as New uses it.
func NewLocalDriver() store.LocalDriver { return local{NewDriver()} }

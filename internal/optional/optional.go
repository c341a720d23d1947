// Package optional reads the Options that a constructor takes as a variadic argument.
package optional

import "fmt"

// One returns the value that was given, or the zero value if there was none.
func One[T any](given []T) (value T, err error) {
	if len(given) > 1 {
		return value, fmt.Errorf("got %d %T values: pass at most one", len(given), value)
	}
	if len(given) == 1 {
		value = given[0]
	}
	return value, nil
}

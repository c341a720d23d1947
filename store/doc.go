// Package store remembers which keys are done. Open one with package postgres,
// sqlite, redis, natskv or memory, or write a driver to the contract in package
// store/driver. Most programs then use it through package consumer, [Do] or [DoTx].
//
// A key is claimed tentatively, and becomes done only when its holder commits:
//
//	                 Claim               Commit
//	nothing, or  ------------> claimed -----------> done
//	 released    <------------  |   ^
//	                Release     +---+ Extend, or another's Claim
//	                                  once the lease has lapsed
//
// Leases lapse by the store's clock and are renewed in the background. Calls
// from many goroutines share round trips, and none waits for a timer.
package store

package store

import "github.com/semel-go/semel/store/driver"

// The contract for a new store, which package [driver] documents.
type (
	Driver             = driver.Driver
	LocalDriver        = driver.LocalDriver
	HostDriver         = driver.HostDriver
	TxDriver[T any]    = driver.TxDriver[T]
	ContendedDriver    = driver.ContendedDriver
	DriverTx[T any]    = driver.DriverTx[T]
	SharedTx           = driver.SharedTx
	PipelinedTx[T any] = driver.PipelinedTx[T]
	Revision           = driver.Revision
	Write              = driver.Write
	Entry              = driver.Entry
	Swapped            = driver.Swapped
	Purged             = driver.Purged
	Finding            = driver.Finding
)

// Forever is the retention of a record that is never purged.
const Forever = driver.Forever

// IDPrefixSize is the number of leading bytes that the IDs of one key share.
const IDPrefixSize = driver.IDPrefixSize

// Package consumer runs a handler once for each message, on a broker that
// delivers at least once.
//
// [Run] takes a [Source] and a [Handler]. A handler made by [Tx] or [TxBatch]
// commits its writes together with the message's key, so they happen exactly
// once. One made by [Lease] may have effects anywhere, and runs once unless its
// process dies or is cut off between the effect and the commit. [LeaseTx] joins
// the two, and [Route] gives each kind of message its own handler.
//
// A message moves one way: fetch, filter, identify, wait at the gate, claim, run,
// commit or release, acknowledge. It is acknowledged only when its key is durably done or its dead
// letter is durably stored, and the handler never acknowledges anything itself.
// A handler steers retries with the errors of package retry.
package consumer

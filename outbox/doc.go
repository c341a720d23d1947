// Package outbox publishes events if and only if a transaction commits.
//
// [Outbox.Add] writes an event to a table in the caller's own transaction. [Table.Run], in
// every instance, elects one relay that sends the committed events to a broker and deletes them.
//
// Each event is sent at least once, always under the same key, so a semel consumer handles it
// exactly once. For one topic and record key, the first copy of an event precedes that of any
// event that was added later in its transaction, or after its transaction committed.
package outbox

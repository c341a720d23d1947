// Package letter turns dead letters into bytes and back, for authors of a
// [consumer.Source]. Users of a Source don't need it. A whole Source that uses it is
// in examples/queuesource.
//
// Each consumer needs two places on the broker, named with [Token]: one for its
// letters, from which they can be listed and removed by ID, and one for replays,
// which its Feed reads beside the topic. Then:
//
//   - [consumer.Sink.Put] calls [Encode], and stores the record under the letter's
//     ID, in place of any with the same ID.
//   - [consumer.DeadLetters.List] calls [Decode] on each record.
//   - [consumer.DeadLetters.Replay] calls [EncodeReplay], publishes the record to the
//     replays, and only then removes the letters that [Removable] returns.
//   - [consumer.Feed.Run] passes each record of the replays to [ReplayReader.Open],
//     and delivers the message that comes of it, with the record's receipt.
//
// A letter is larger than its message, so the largest messages don't fit in one
// record. Such a letter is cut into parts, which a [PartStore] keeps, and its record
// only lists them. A Source whose letters always fit passes a nil PartStore.
//
// A record starts with "semel", a version and a kind. Later releases read it.
package letter

// Package index is gdsembed's store on disk: its format, writer and reader. It is pure Go and
// knows nothing of GPUs.
//
// A store is a folder of documents that share one [Shape]. Each [Document] has a CLS vector and a matrix
// of token vectors (BOW) in fp16; [NewDocument] makes one from wider values. It is identified by a
// non-negative int64, or by a string that the store maps to an int64. An [Encoding] keeps the tokens in 8,
// 4, 2 or 1 bits a value instead.
//
// # Writing
//
// [Create] starts a new store, and [Begin] a transaction on an existing one. Both return a [Writer],
// whose Commit is atomic and durable. [Adopt] makes a store of an ESPN data file without copying
// it. [Compact] reclaims the space of replaced and deleted documents, and can place similar
// documents side by side. Transactions take turns, and a compaction can run beside them.
// Store.CopyTo makes a consistent copy meanwhile. [Remove] deletes a store.
//
// # Reading
//
// [Open] returns a [Store], a snapshot that later commits do not change. Any number of processes
// may hold one. Store.Get reads one document. Package gds reads thousands at once, by asking
// Store.Locate where their records are.
//
// # Damage
//
// Every record and every table entry has a checksum. Damage gives [ErrCorrupt] with the name of the
// file, never wrong data, and Store.Verify lists all of it.
package index

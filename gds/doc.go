// Package gds brings a query's candidate documents from SSD to the GPU, as matrices or straight to
// scores.
//
// [Open] starts an [Engine] on a store that package index wrote. [Engine.Read] returns documents
// as a CLS and a BOW matrix, [Engine.ReadInto] fills the caller's own memory, and [Engine.Rerank]
// returns ranked hits. [Engine.Search] finds the candidates itself, through the sketch that
// [Engine.BuildSketch] makes. [Engine.Prefetch] hides the disk behind a first-stage search, and
// [Engine.Cache] skips it for popular documents. [Engine.Put], [Engine.Delete] and
// [Engine.Compact] change the store while it serves.
//
// An engine is safe for any number of goroutines, which share the disk fairly. Each request sees
// one commit of the store from start to end. Every record is checked against its checksum, on the
// device that uses it, so a request gives the right bytes or an error that names the document.
//
// Build with the tag "cuda" to use a GPU. Without it, everything runs on the host.
package gds

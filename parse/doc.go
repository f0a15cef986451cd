// Package parse turns stored records into matrices, and matrices from one layout into another.
//
// A record is a CLS vector followed by token rows, all little-endian fp16. A [Splitter] verifies
// records and splits them into a CLS and a BOW matrix. A [Reshaper] packs, pads and updates
// matrices of 2-, 4- or 8-byte elements, and a [Growable] is a matrix that grows as it is updated.
//
// Each works on either device: a GPU runs CUDA kernels, and the host runs plain Go twins that give
// the same bytes. Arguments are checked before anything is written, and a call returns when its
// work is done. A value of any of these types serves one goroutine at a time.
package parse

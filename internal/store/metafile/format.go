// Package metafile writes and reads one file of metadata: a JSON object for each row, and an index from
// terms to rows. The file is mapped, and a page is checked against its checksum before it is used.
//
// A posting is the number of a row that has a term. The index is one list of all postings, sorted by term. So an
// equality, a range and a prefix are each one stretch of that list. Bitmaps summarize frequent terms and long
// stretches, so that a filter costs about the same whether it matches few rows or most of them.
package metafile

import "github.com/gdsembed/gdsembed/internal/metadata"

// The sections of a file, in order. Each starts at a multiple of 8, and all numbers are little-endian.
// After them come a CRC-32C for each page of the sections, and then the footer.
const (
	blocksSection          = iota // each is a length of 4 bytes, and an S2 block of objects that end in a newline
	placesSection                 // for each row, its block's offset above its 16-bit position in the block
	idsSection                    // for each row, its document's id; empty if the file has the same rows as the segment's table
	postingsSection               // rows of 4 bytes
	termsSection                  // for each term: bytes shared with the term before (1), new bytes (1), those bytes, postings (uvarint)
	groupsSection                 // for each groupTerms terms, the first term's offset and its first posting
	frequentSection               // for each term with at least a chunk of postings, its first posting and the one after its last
	frequentBitmapsSection        // the rows of each such term
	bitmapsSection                // one section for each level
	sections               = bitmapsSection + levels
)

const (
	magic     = "GDSMETA1"
	pageBytes = 4096
	// blockBytes is the size at which a block of objects ends. A hit costs the decompression of its block.
	// At this size S2 is smaller and faster than zstd without entropy coding, and entropy coding would
	// make reading a hit three times as slow.
	blockBytes    = 1024
	maxBlockBytes = blockBytes + metadata.MaxBytes + 1
	// groupTerms is the number of terms in a group. A group's first term is written in full.
	groupTerms = 32
	// noObject is the place of a row without metadata.
	noObject = 1<<64 - 1

	// A bitmap of level 0 has the rows of a chunk of postings, and takes as many bytes as that chunk. A
	// bitmap of a higher level joins fanOut bitmaps of the level below. Only whole chunks have bitmaps.
	levels = 3
	fanOut = 4
)

// footer ends a file. Its CRC-32C is the file's Check in the manifest.
type footer struct {
	Magic [8]byte
	Sizes [sections]int64
	// PagesChecksum covers the pages' checksums, so that files with other contents have another Check.
	PagesChecksum uint64
}

// group is an element of groupsSection.
type group struct{ offset, posting int64 }

// postingRange is a stretch of the postings. It includes from and excludes to.
type postingRange struct{ from, to int64 }

// Words returns the number of words in a bitmap of rows.
func Words(rows int) int { return (rows + 63) / 64 }

// chunkPostings returns the number of postings that a bitmap of level 0 stands for.
func chunkPostings(rows int) int64 { return max(2*int64(Words(rows)), 64) }

func padded(size int64) int64 { return (size + 7) &^ 7 }

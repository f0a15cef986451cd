package segment

import (
	"math"

	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/google/uuid"
)

// A names file is a table (see table.go) that answers in both directions.
//
// Entry i places, in the text, the name of the document at position i of the location table.
// A tombstone's name is empty. The keys are sorted on their own: each is the CRC-32C of a name
// above that name's position.
const namesMagic = "GDSNAMES"

func namesLayout(store uuid.UUID, meta manifest.Segment) layout {
	l := newLayout(namesMagic, store, meta)
	l.last, l.textBytes = math.MaxUint64, meta.NameBytes
	return l
}

func nameKey(hash uint32, position int) uint64 { return uint64(hash)<<32 | uint64(position) }

func splitNameKey(key uint64) (hash uint32, position int) { return uint32(key >> 32), int(uint32(key)) }

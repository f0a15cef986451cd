package server

import (
	"fmt"
	"hash/maphash"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/server/internal/wire"
)

var vectorSeed = maphash.MakeSeed()

// writeID returns an id that all repeats of a write share, or "" if the write has no key. The id never leaves the
// process, so the vectors get a fast hash and are not copied.
func writeID(m *base.Mutation) (string, error) {
	if m.IdempotencyKey == "" {
		return "", nil
	}
	rest := *m
	rest.Documents.CLS.Values, rest.Documents.BOW.Values = nil, nil
	_, id, err := wire.MarshalWrite(&rest)
	return fmt.Sprintf("%s %x %x", id, maphash.Bytes(vectorSeed, m.Documents.CLS.Values), maphash.Bytes(vectorSeed, m.Documents.BOW.Values)), err
}

// receipts remembers the writes that were made with a key, so that a repeat gets the first answer instead of
// being made again. Only the committer's goroutine uses it.
type receipts struct {
	byID   map[string]*base.Receipt
	oldest []madeWrite // the same writes, oldest first
}

type madeWrite struct {
	id   string
	time time.Time
}

// add remembers a write unless its id is empty, and forgets the writes that are older than wire.KeyWindow.
func (r *receipts) add(id string, receipt *base.Receipt, now time.Time) {
	for len(r.oldest) > 0 && now.Sub(r.oldest[0].time) > wire.KeyWindow {
		delete(r.byID, r.oldest[0].id)
		r.oldest = r.oldest[1:]
	}
	if r.byID == nil {
		r.byID = map[string]*base.Receipt{}
	}
	if id != "" {
		r.byID[id], r.oldest = receipt, append(r.oldest, madeWrite{id, now})
	}
}

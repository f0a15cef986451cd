package fetch

import (
	"cmp"
	"slices"

	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/radix"
	"github.com/gdsembed/gdsembed/internal/score"
)

const (
	// A data file is scanned in parts of about partDocuments, so that only one part's documents are listed
	// at a time. Listing a part takes a pass over the whole table, which is why there are at most
	// mostParts.
	partDocuments = 1 << 18
	mostParts     = 64
)

// Scan asks for the scores of live documents against every query.
type Scan struct {
	Queries []score.Query
	// Allows says which documents to score.
	Allows func(ordinal int) bool
	// Found receives the results of some pairs, whose Tag is a position in ids and ordinals. Several may run at once.
	Found func(pairs []score.Pair, ids []int64, ordinals []int)
	// Progress receives the number of documents scored so far.
	Progress func(documents int)
	// Background gives way to every other request at the disk.
	Background bool
}

// Scan reads the data files from start to end, and evicts nothing from the cache.
func (r *Request) Scan(scan Scan) error {
	sink := &allPairs{scoring: newScoring(scan.Queries, r.Snapshot.Codec), scan: scan}
	var sorter radix.Sorter
	var listed []int64
	var ordinals []int
	done := 0
	scanPart := func(segment, part, parts int) error {
		sorter.Reset(0)
		listed, ordinals = listed[:0], ordinals[:0]
		err := r.Snapshot.Store.VisitLive(r.Ctx, segment, part, parts, func(ordinal int, id, offset int64) {
			if scan.Allows(ordinal) {
				sorter.Add(uint64(offset), len(listed))
				listed, ordinals = append(listed, id), append(ordinals, ordinal)
			}
		})
		if err != nil {
			return err
		}
		items, err := sorter.SortLong(r.Ctx)
		for first := 0; first < len(items) && err == nil; first += Window {
			sink.ids, sink.ordinals = sink.ids[:0], sink.ordinals[:0]
			for _, item := range items[first:min(first+Window, len(items))] {
				sink.ids, sink.ordinals = append(sink.ids, listed[item.Index]), append(sink.ordinals, ordinals[item.Index])
			}
			documents := r.Select(sink.ids, Options{Admission: cache.IfRoom, Quiet: true, Background: scan.Background})
			err = documents.Fetch(sink)
			documents.Close()
			done += len(sink.ids)
			scan.Progress(done)
		}
		return err
	}
	var err error
	for i, segment := range r.Snapshot.Store.Segments() {
		parts := int(min(segment.Entries/partDocuments+1, mostParts))
		for part := 0; part < parts && err == nil; part++ {
			err = scanPart(i, part, parts)
		}
	}
	return cmp.Or(err, sink.Close())
}

// allPairs is the sink of a scan. Each query is one use of every document.
type allPairs struct {
	scoring
	scan     Scan
	ids      []int64
	ordinals []int
}

func (a *allPairs) Uses(int) int { return len(a.queries) }

func (a *allPairs) UsedOnce() bool { return len(a.queries) == 1 }

func (a *allPairs) Take(w *Workspace, p *Piece) error {
	queries := cmp.Or(p.endUse, len(a.queries)) - p.firstUse
	pairs := slices.Grow(w.pairs[:0], queries*len(p.records))
	for _, r := range p.records {
		pair := score.Pair{CLS: r.At, BOW: r.At + int64(a.codec.CLSBytes()), Tokens: p.tokens(r), Tag: int32(p.doc(r))}
		for query := range queries {
			pair.Query = int32(p.firstUse + query)
			pairs = append(pairs, pair)
		}
	}
	w.pairs = pairs
	if err := a.scorePiece(w, p); err != nil {
		return err
	}
	a.scan.Found(pairs, a.ids, a.ordinals)
	return nil
}

// Package shortlist chooses, from a store's sketch, the documents that are worth reading for a query:
//
//	score the centroids ─▶ gather from the best ones' lists ─▶ rank by centroids alone ─▶ ids
//
// A GPU skips the lists, and ranks every document.
package shortlist

import (
	"slices"
	"sort"
	"sync"

	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
	"github.com/gdsembed/gdsembed/internal/collector"
	"github.com/gdsembed/gdsembed/internal/score"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store"
)

const (
	// For each document of the shortlist, so many are gathered and ranked.
	gatheredEach  = 16
	leastGathered = 1024
	// A query token follows the lists of one centroid for so many documents of the shortlist, within bounds.
	documentsPerProbe = 4
	leastProbes       = 32
	mostProbes        = 1024
	// pieceDocuments is how many are ranked in one piece against one panel, which is about 0.1 ms.
	pieceDocuments = 256
	// keptBytes is the most memory that a Chooser keeps between queries.
	keptBytes = 16 << 20
)

// Source is a snapshot to choose from.
type Source struct {
	Store     *store.Store
	Documents int64
	// Each runs pieces of work, until one fails: several at once for the host, and in order for a GPU.
	Each func(pieces int, do func(piece int) error) error

	*store.Sketch
	starts   []int               // each segment's first ordinal
	resident *gpusketch.Resident // nil where the host estimates
}

// Load reads the snapshot's sketch. It leaves Sketch nil if there is none.
func (s *Source) Load() (err error) {
	s.Sketch, err = s.Store.Sketch()
	if s.Sketch == nil {
		return err
	}
	s.starts = make([]int, len(s.Segments)+1)
	for i, file := range s.Segments {
		s.starts[i+1] = s.starts[i] + file.Documents()
	}
	return nil
}

// ListAll makes searches gather from every segment. Otherwise they rank all of a small one, which finds
// more than they will once it has been merged into a large one.
func (s *Source) ListAll() error {
	return s.Store.View(func() (err error) {
		for i := 0; i < len(s.Segments) && err == nil; i++ {
			s.Segments[i], err = s.Segments[i].WithAllLists(s.Codebook)
		}
		return err
	})
}

func (s *Source) place(ordinal int) (segment, position int) {
	segment = sort.SearchInts(s.starts, ordinal+1) - 1
	return segment, ordinal - s.starts[segment]
}

// ordinal returns that of an id, or -1 if the store lacks it.
func (s *Source) ordinal(id int64) (int, error) {
	segment, position, err := s.Store.Position(id)
	if segment < 0 {
		return -1, err
	}
	return s.starts[segment] + position, nil
}

// block is one of a segment's blocks.
type block struct {
	*sketch.Block
	start int // its first ordinal
}

// Chooser is the memory for one query at a time. The zero value is ready.
type Chooser struct {
	*Source
	query  sketch.Query
	onGPU  *gpusketch.Query // if the source is resident
	filter Filter
}

// Start scores the centroids for a query. Call Finish afterwards, whatever it returns.
func (c *Chooser) Start(source *Source, query score.Query, clsWeight float32, filter Filter) (err error) {
	c.Source, c.filter = source, filter
	if source.resident != nil {
		c.query.Rounded.Reset(source.Codebook, query.CLS, query.Tokens, clsWeight)
		c.onGPU, err = source.resident.NewQuery(&c.query.Rounded)
		return err
	}
	c.query.Reset(source.Codebook, query.CLS, query.Tokens, clsWeight)
	return c.Each(c.query.Pieces(), func(piece int) error {
		c.query.ScoreCentroids(piece)
		return nil
	})
}

// Finish lets go of the snapshot, and of a long query's memory.
func (c *Chooser) Finish() error {
	err := c.onGPU.Close()
	c.Source, c.onGPU, c.filter = nil, nil, Filter{}
	c.query.Release(keptBytes)
	return err
}

// Search returns the ids of the best so many documents of the store, or of all that the filter allows
// if those are fewer.
func (c *Chooser) Search(count int) ([]int64, error) {
	gatherCount := max(gatheredEach*count, leastGathered)
	if ids, few := c.filter.Few(8 * gatherCount); few { // the lists would hold mostly others
		return c.Among(ids, count)
	}
	if c.onGPU != nil {
		return c.searchOnGPU(count)
	}
	var listed, unlisted []block
	for i, file := range c.Segments {
		for j := range file.Blocks {
			b := block{&file.Blocks[j], c.starts[i] + file.Blocks[j].First}
			if b.HasLists() && c.query.Panels() > 0 || c.query.Panels() == 0 && c.query.UsesCLS() {
				listed = append(listed, b)
			} else {
				unlisted = append(unlisted, b)
			}
		}
	}
	gathered, err := c.gather(listed, gatherCount, max(count/documentsPerProbe, leastProbes))
	if err != nil {
		return nil, err
	}
	if len(gathered) < 4*count { // the lists have too few that are live and allowed to choose among
		gathered, unlisted = nil, append(unlisted, listed...)
	}
	chosen := collector.Shared{Best: collector.New(count)}
	if err := c.rank(&chosen, len(gathered), func(i int) (int, error) { return gathered[i], nil }); err != nil {
		return nil, err
	}
	if err := c.rankBlocks(&chosen, unlisted); err != nil {
		return nil, err
	}
	return c.ids(chosen.Best)
}

// Among returns the best so many of some distinct ids. It leaves out those that the store lacks.
func (c *Chooser) Among(ids []int64, count int) ([]int64, error) {
	if c.onGPU != nil {
		return c.amongOnGPU(ids, count)
	}
	chosen := collector.Shared{Best: collector.New(count)}
	err := c.rank(&chosen, len(ids), func(i int) (int, error) { return c.ordinal(ids[i]) })
	if err != nil {
		return nil, err
	}
	return c.ids(chosen.Best)
}

var tallies = sync.Pool{New: func() any { return new(sketch.Tally) }}

// gather returns the ordinals of the documents that the lists of so many centroids favour most.
func (c *Chooser) gather(blocks []block, count, probes int) ([]int, error) {
	if len(blocks) == 0 {
		return nil, nil
	}
	// The best documents among a part of the store are weaker, so they lie further down the centroids.
	const widestSearch = 8
	probes *= int(min(c.Documents/max(c.filter.AtMost(c.Documents), 1), widestSearch))
	err := c.Each(c.query.Panels(), func(panel int) error {
		c.query.Probe(panel, min(probes, mostProbes))
		return nil
	})
	if err != nil {
		return nil, err
	}
	gathered := collector.Shared{Best: collector.New(count)}
	err = c.inPieces(&gathered, len(blocks), func(piece int, own *collector.Best) error {
		tally, b := tallies.Get().(*sketch.Tally), blocks[piece]
		defer tallies.Put(tally)
		return c.query.Gather(b.Block, tally, own.Floor(), func(doc int, score float32) (float32, error) {
			err := c.offer(own, score, b.start+doc)
			return own.Floor(), err
		})
	})
	return ordinalsOf(gathered.Best), err
}

// rank estimates the scores of so many documents. ordinalAt gives each, or -1 to skip it.
func (c *Chooser) rank(chosen *collector.Shared, documents int, ordinalAt func(i int) (int, error)) error {
	each := max(pieceDocuments/max(c.query.Panels(), 1), 1)
	return c.inPieces(chosen, (documents+each-1)/each, func(piece int, own *collector.Best) error {
		for i := piece * each; i < min((piece+1)*each, documents); i++ {
			ordinal, err := ordinalAt(i)
			if err == nil && ordinal >= 0 {
				err = c.estimate(own, ordinal)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// rankBlocks estimates the scores of all the documents in some blocks.
func (c *Chooser) rankBlocks(chosen *collector.Shared, blocks []block) error {
	starts := make([]int, len(blocks)+1)
	for i, b := range blocks {
		starts[i+1] = starts[i] + b.Documents()
	}
	return c.rank(chosen, starts[len(blocks)], func(i int) (int, error) {
		b := sort.SearchInts(starts, i+1) - 1
		return blocks[b].start + i - starts[b], nil
	})
}

func (c *Chooser) inPieces(into *collector.Shared, pieces int, do func(piece int, own *collector.Best) error) error {
	return c.Each(pieces, func(piece int) error {
		return into.Fill(func(own *collector.Best) error { return c.Store.View(func() error { return do(piece, own) }) })
	})
}

func (c *Chooser) estimate(into *collector.Best, ordinal int) error {
	segment, position := c.place(ordinal)
	score, err := c.query.Estimate(c.Segments[segment].Find(position))
	if err != nil {
		return err
	}
	return c.offer(into, score, ordinal)
}

// offer adds a document if it is live and allowed. That is looked up only for one that would get in,
// so a snapshot needs no list of its deleted documents.
func (c *Chooser) offer(into *collector.Best, score float32, ordinal int) error {
	if !into.Wants(score, int64(ordinal)) {
		return nil
	}
	if c.filter == (Filter{}) && int64(c.starts[len(c.Segments)]) == c.Documents { // all are live and allowed
		into.Add(score, int64(ordinal))
		return nil
	}
	id, err := c.Store.LiveID(c.place(ordinal))
	if id >= 0 && c.filter.Allows(id) {
		into.Add(score, int64(ordinal))
	}
	return err
}

// ids returns those of the chosen documents, in ascending order.
func (c *Chooser) ids(chosen *collector.Best) (ids []int64, err error) {
	ordinals := ordinalsOf(chosen)
	ids = make([]int64, len(ordinals))
	err = c.Store.View(func() (err error) {
		for i := 0; i < len(ids) && err == nil; i++ {
			ids[i], err = c.Store.ID(c.place(ordinals[i]))
		}
		return err
	})
	slices.Sort(ids)
	return ids, err
}

// ordinalsOf returns the ordinals of the chosen documents, in ascending order.
func ordinalsOf(chosen *collector.Best) []int {
	entries := chosen.Entries()
	ordinals := make([]int, len(entries))
	for i, entry := range entries {
		ordinals[i] = int(entry.Tie)
	}
	slices.Sort(ordinals)
	return ordinals
}

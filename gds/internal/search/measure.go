package search

import (
	"slices"
	"sync/atomic"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/gdsembed/gdsembed/gds/internal/shortlist"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/collector"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/score"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/view"
	"golang.org/x/sync/errgroup"
)

const (
	// WantedRecall is the recall below which a sketch is poor.
	WantedRecall = 0.99
	// aimedRecall is what a shortlist must reach on the sample, so that other queries get WantedRecall.
	aimedRecall = 0.995
	// tiedHits is how many exact hits are kept, since any that ties with the last of the top will do.
	tiedHits = 100

	// Documents that stand in for queries give so many tokens. There are as many as scanning
	// standInBudget tokens allows, within bounds.
	standInTokens               = 32
	standInBudget               = 1 << 27
	leastStandIns, mostStandIns = 64, 192
)

// shortlistLengths are those that are tried. The last takes about as long to read as a first stage
// of another kind would.
var shortlistLengths = []int{32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024, 1536, 2048, 3072, 4096}

// trial is a query, with the document that it was made from, if any. That would be too easy to find.
type trial struct {
	score.Query
	itself int64
}

// Measure compares shortlists from a store's new sketch with an exact scan of the request's snapshot.
func (r Searcher) Measure(store *index.Store, job *Job, heldOut []int64, workers int, progress func(done, total int64)) (m store.Measurement, err error) {
	var trials []trial
	for _, query := range job.Queries {
		trials = append(trials, trial{query, -1})
	}
	if m.GivenQueries = len(trials) > 0; !m.GivenQueries {
		if trials, err = standIns(store, heldOut); err != nil {
			return m, err
		}
	}
	m.Queries = len(trials)
	if len(trials) == 0 { // with nothing measured, only reading everything is safe
		all := max(int(store.Info().Documents), 1)
		m.Shortlist, m.CLSShortlist, m.Recall = all, all, 1
		return m, nil
	}
	weights := []float32{job.CLSWeight}
	if r.Snapshot.Info.Shape.CLS > 0 && job.CLSWeight < 1 {
		weights = append(weights, 1)
	}
	queries := make([]score.Query, len(trials))
	for i, t := range trials {
		queries[i] = t.Query
	}
	exact, err := r.scan(queries, weights, tiedHits, shortlist.Filter{}, func(documents int) { progress(int64(documents), r.Snapshot.Info.Documents) })
	if err != nil {
		return m, err
	}
	source, err := r.source(store)
	if err != nil {
		return m, err
	}
	// The shortlist must hold however the segments are merged later.
	if err := source.ListAll(); err != nil {
		return m, err
	}
	m.Shortlist, m.Recall, err = r.shortestList(source, workers, trials, weights[0], exact[0])
	m.CLSShortlist = m.Shortlist
	if err == nil && len(weights) > 1 {
		m.CLSShortlist, _, err = r.shortestList(source, workers, trials, weights[1], exact[1])
	}
	return m, err
}

// standIns makes queries of documents, from evenly spaced tokens.
func standIns(store *index.Store, ids []int64) (trials []trial, err error) {
	info := store.Info()
	count := min(int(max(standInBudget/max(info.Tokens, 1), leastStandIns)), mostStandIns, len(ids))
	for i := range count {
		doc, err := store.Get(ids[i*len(ids)/count])
		if err != nil {
			return nil, err
		}
		t := trial{score.Query{CLS: make([]float32, len(doc.CLS))}, doc.ID}
		half.Widen(t.CLS, view.Bytes(doc.CLS))
		width := info.Shape.BOW
		tokens := len(doc.BOW) / max(width, 1)
		taken := min(tokens, standInTokens)
		for j := range taken {
			t.Tokens = append(t.Tokens, doc.BOW[j*tokens/taken*width:][:width]...)
		}
		trials = append(trials, t)
	}
	return trials, nil
}

// shortestList returns the first length that reaches the aim, or else the last, and its recall. The host
// chooses, even for a GPU engine, since either may serve the store and only the host's lists can lose a document.
func (r Searcher) shortestList(source *shortlist.Source, workers int, trials []trial, clsWeight float32, exact [][]collector.Entry) (length int, recall float64, err error) {
	var wanted int64
	for i, t := range trials {
		exact[i] = slices.DeleteFunc(exact[i], func(hit collector.Entry) bool { return hit.Tie == t.itself })
		wanted += int64(min(len(exact[i]), base.DefaultTopK))
	}
	for _, length = range shortlistLengths {
		var missed atomic.Int64
		recallAtBest := func() float64 { return 1 - float64(missed.Load())/float64(max(wanted, 1)) }
		var running errgroup.Group
		running.SetLimit(workers)
		for i, t := range trials {
			if recallAtBest() < aimedRecall && length < slices.Max(shortlistLengths) {
				break // the other trials cannot save this length
			}
			running.Go(func() error {
				filter := shortlist.Filter{Except: roaring64.BitmapOf(uint64(t.itself))}
				chosen, err := r.choose(source, t.Query, clsWeight, filter, func(c *shortlist.Chooser) ([]int64, error) { return c.Search(length) })
				missed.Add(int64(min(len(exact[i]), base.DefaultTopK) - topAmong(exact[i], chosen)))
				return err
			})
		}
		if err := running.Wait(); err != nil {
			return 0, 0, err
		}
		if recall = recallAtBest(); recall >= aimedRecall {
			break
		}
	}
	return length, recall, nil
}

// topAmong counts how many of the exact top a shortlist has. Its ids ascend.
func topAmong(exact []collector.Entry, chosen []int64) (found int) {
	for i, hit := range exact {
		if i >= base.DefaultTopK && hit.Score < exact[base.DefaultTopK-1].Score {
			break
		}
		if _, ok := slices.BinarySearch(chosen, hit.Tie); ok {
			found++
		}
	}
	return min(found, base.DefaultTopK)
}

package search

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
	"github.com/gdsembed/gdsembed/gds/internal/hostsketch"
	"github.com/gdsembed/gdsembed/gds/internal/workers"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/collector"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

const (
	// hostGroup is the size of a group on the host, whose queries share only their reads.
	hostGroup = 4
	// groupsAtOnce lets some groups sift while others wait for the disk.
	groupsAtOnce = 8
	// mostLookedUp is the most allowed documents, over all queries, that an exact search looks up one by one.
	// More are quicker to find by scanning the store.
	mostLookedUp = 1 << 16
)

// Searcher runs jobs on the snapshot that one call has pinned. Numbers in its input and in its results
// are the store's own numbers, also in a store of string ids.
type Searcher struct {
	*fetch.Request
	// Keeper and Launcher are nil on the host.
	Keeper   *gpusketch.Keeper
	Launcher *gpusketch.Launcher
	// Turns bounds the queries that hold a score for every centroid on the host.
	Turns *semaphore.Weighted
	// HostResiduals reports whether the host has room for the snapshot's residuals.
	HostResiduals func() bool
	// Caution widens the stopping rule's margins by about that many spreads.
	Caution float64
	// Background gives way to every other request at the disk.
	Background bool
}

// allowedSets returns the ordinals that a query may find. It may be called from several goroutines.
type allowedSets func(query int) (allowedSet, error)

// allowedSet is the ordinals of some live documents.
type allowedSet struct {
	ordinals *bitset.BitSet // nil if that is every ordinal
	count    int
}

// outcome is what one query's search found, and the work that it took.
type outcome struct {
	hits                                []collector.Entry // best first; a Tie is an id
	byCentroids, byResiduals, byRecords int
}

// Search finds each query's best documents. matches is nil, or has for each query the ordinals of the live documents
// to search among, or nil for all. Search does not change those sets. Where, MinScore and GroupBy are left to package refine.
func (r Searcher) Search(job *Job, matches []*bitset.BitSet) (*base.Result, error) {
	allowed, err := r.filter(job, matches)
	if err != nil {
		return nil, err
	}
	most := 0
	for _, set := range allowed {
		most += min(job.Top, set.count)
	}
	if most > base.MaxIDs {
		return nil, invalid.Errorf("%d hits in one call, and the limit is %d", most, base.MaxIDs)
	}
	outcomes, err := r.seek(job, func(query int) (allowedSet, error) { return allowed[query], nil }, true, nil)
	if err != nil {
		return nil, err
	}
	result := new(base.Result)
	for _, o := range outcomes {
		result.Counts = append(result.Counts, int32(len(o.hits)))
		for _, hit := range o.hits {
			result.Add(base.Number(hit.Tie), hit.Score, true)
		}
		o.countIn(result)
	}
	return result, nil
}

func (o outcome) countIn(result *base.Result) {
	result.ByCentroids = append(result.ByCentroids, int64(o.byCentroids))
	result.ByResiduals = append(result.ByResiduals, int64(o.byResiduals))
	result.ByRecords = append(result.ByRecords, int64(o.byRecords))
}

// sources are the places where a snapshot's sketch can be searched.
type sources struct {
	host     *hostsketch.Source
	resident *gpusketch.Resident // nil unless the sketch is on a GPU
}

// openSources puts the sketch on the GPU, if there is one with room. Release the resident afterwards.
func (r Searcher) openSources() (s sources, err error) {
	store := r.Snapshot.Store
	s.host = &hostsketch.Source{Store: store, Each: func(pieces int, do func(piece int) error) error { return workers.Each(r.Ctx, r.Workers, pieces, do) }}
	if s.host.Sketch, err = store.Sketch(r.Keeper != nil || r.HostResiduals()); err != nil || r.Keeper == nil {
		return s, err
	}
	s.resident, err = r.Keeper.Pin(r.Ctx, gpusketch.Source{
		Version: r.Snapshot.Version, Codebook: s.host.Codebook, Segments: s.host.Segments, Residuals: s.host.Residuals, View: store.View,
	})
	if s.resident == nil && !r.HostResiduals() {
		s.host.Residuals = nil
	}
	return s, err
}

// seek answers each query of a job among its allowed documents. If mayScan is false, it never scans the store, and an
// outcome has every document that was read instead of the top.
func (r Searcher) seek(job *Job, allowed allowedSets, mayScan bool, earlier EarlierScore) (_ []outcome, err error) {
	b := &batch{job: job, allowed: allowed, mayScan: mayScan, earlier: earlier, outcomes: make([]outcome, len(job.Queries)), scanned: make([]*seeker, len(job.Queries))}
	// The sketch is opened by the first query that needs it, so an exact search works even if it is damaged.
	b.open = sync.OnceValue(func() (err error) {
		b.sources, err = r.openSources()
		return err
	})
	defer func() { err = cmp.Or(err, b.resident.Release()) }()
	size := hostGroup
	if r.Keeper != nil {
		size = gpusketch.TasksAtOnce
	}
	groups := (len(job.Queries) + size - 1) / size
	err = r.inParallel(groups, func(own Searcher, i int) error { return b.runGroup(own, i*size, min((i+1)*size, len(job.Queries))) })
	if err != nil {
		return nil, err
	}
	return b.outcomes, b.scan(r)
}

// batch is the queries of one job.
type batch struct {
	job     *Job
	allowed allowedSets
	mayScan bool
	earlier EarlierScore
	open    func() error // sets the sources
	sources

	outcomes []outcome
	scanned  []*seeker // by query: nil unless the query needs an exact scan
}

// runGroup answers the queries from first up to end, or leaves them for the scan.
func (b *batch) runGroup(r Searcher, first, end int) error {
	g := group{Searcher: r, sources: &b.sources, clsWeight: b.job.CLSWeight, earlier: b.earlier}
	for query := first; query < end; query++ {
		s, err := b.newSeeker(r, query)
		if err == nil && s.step == sifting {
			err = b.open()
		}
		if err != nil {
			return err
		}
		g.seekers = append(g.seekers, s)
	}
	if err := g.run(); err != nil {
		return err
	}
	for i, s := range g.seekers {
		slices.SortFunc(s.hits, collector.Compare)
		o := outcome{s.hits, s.ranking.Estimated, s.refinedCount, len(s.hits)}
		if b.mayScan {
			o.hits = slices.Clone(o.hits[:min(s.top, len(o.hits))])
		}
		if b.outcomes[first+i] = o; s.step == scanning {
			b.scanned[first+i] = &seeker{query: s.query, allowed: s.allowed, allowedCount: s.allowedCount, top: s.top}
		}
	}
	return nil
}

func (b *batch) newSeeker(r Searcher, query int) (*seeker, error) {
	allowed, err := b.allowed(query)
	if err != nil {
		return nil, err
	}
	o, ordinals := &b.job.Options, r.Snapshot.Store.Ordinals()
	s := &seeker{query: b.job.Queries[query], allowed: allowed.ordinals, allowedCount: allowed.count, top: min(b.job.Top, allowed.count), mayScan: b.mayScan}
	if s.recall = o.WantedRecall(); o.Shortlist > 0 {
		s.fixedReads = max(o.Shortlist, s.top)
	}
	s.margins = marginsFor(s.recall, r.Caution)
	exact := o.Exact || s.recall == 1 || !r.Snapshot.Info.HasSketch() || s.fewEnoughToRead()
	switch {
	case !exact:
	case !b.mayScan || s.allowedCount*len(b.job.Queries) <= mostLookedUp && (s.allowed != nil || s.allowedCount <= 1):
		s.readEverything(ordinals)
	default:
		s.step = scanning
	}
	return s, nil
}

// scan answers all the queries that need an exact scan in one pass over the store.
func (b *batch) scan(r Searcher) error {
	var exact []exactQuery
	for _, s := range b.scanned {
		if s != nil {
			exact = append(exact, exactQuery{s.query, b.job.CLSWeight, s.top, s.allowed})
		}
	}
	hits, err := r.scan(exact, func(int) {})
	for i := 0; i < len(b.scanned) && err == nil; i++ {
		if s := b.scanned[i]; s != nil {
			b.outcomes[i].hits, b.outcomes[i].byRecords, hits = hits[0], s.allowedCount, hits[1:]
		}
	}
	return err
}

// inParallel calls do for the numbers below count, a few at a time. Each goroutine has a request of its own, whose
// cost is added to r's.
func (r Searcher) inParallel(count int, do func(own Searcher, i int) error) error {
	if count == 1 {
		return do(r, 0)
	}
	var next atomic.Int64
	running, ctx := errgroup.WithContext(r.Ctx)
	branches := make([]*fetch.Request, min(count, groupsAtOnce))
	for i := range branches {
		own := r
		own.Request = r.Branch(ctx)
		branches[i] = own.Request
		running.Go(func() (err error) {
			for i := int(next.Add(1) - 1); i < count && err == nil; i = int(next.Add(1) - 1) {
				err = do(own, i)
			}
			return err
		})
	}
	err := running.Wait()
	r.Join(branches)
	return err
}

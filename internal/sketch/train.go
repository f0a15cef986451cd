package sketch

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
	"golang.org/x/sys/unix"
)

const (
	// tokensPerCentroid is how many tokens a pass samples for each centroid.
	tokensPerCentroid = 32
	// centreDocuments is how many documents the centres are the means of.
	centreDocuments = 1024
)

// growth is the share of the centroids that exists after each pass.
var growth = []float64{1. / 8, 1. / 4, 1. / 2, 3. / 4, 1, 1, 1}

// MaxCentroids is the most centroids for tokens of a width. It keeps training's sums within 128 MiB.
func MaxCentroids(width int) int {
	if width == 0 {
		return 0
	}
	return min(1<<18, 1<<25/roundUp(width, kernels.Step))
}

// DefaultCentroids grows with the square root of the tokens, which balances the time to score the
// centroids against the time to follow their lists.
func DefaultCentroids(tokens int64, width int) int {
	return min(max(min(int(32*math.Sqrt(float64(tokens))), int(tokens/8)), 1), MaxCentroids(width))
}

// Corpus is what a codebook is trained on.
type Corpus struct {
	CLS, Width        int
	Documents, Tokens int64
	// Sample returns each document with a chance, which may exceed 1. Another seed gives another sample.
	Sample func(chance float64, seed uint64) Batches
}

// Train runs k-means for up to the given number of centroids. Each pass streams a fresh sample, so memory follows
// the centroids and not the corpus.
//
// The early passes are cheap, since they have few centroids and add the rest at sampled tokens. The sample
// favours tokens that are far from every centroid. Residuals make up for a coarse centroid of a common word,
// but a search cannot find a rare word that has no centroid at all.
func Train(ctx context.Context, c Corpus, centroids int, progress func(done, total int64)) (*Codebook, error) {
	b := newCodebook(c.CLS, c.Width)
	if err := b.findCentres(ctx, c.Sample(centreDocuments/float64(c.Documents), 0)); err != nil || c.Width == 0 {
		return b, err
	}
	centroids = leaveRoom(centroids)
	first := vectors{width: len(b.centre)}
	first.add(slices.Clone(b.centre), b.centre)
	b.setCentroids(&first, 1)
	var sampled []int64
	var done, total int64
	for _, share := range growth {
		sampled = append(sampled, min(int64(share*tokensPerCentroid*float64(centroids)), c.Tokens))
		total += sampled[len(sampled)-1]
	}
	// The sums lie outside the Go heap, since the collector lets garbage grow to the size of what is in it.
	room, err := unix.Mmap(-1, 0, centroids*len(b.centre)*view.Size[float32](), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("memory to train %d centroids: %w", centroids, err)
	}
	defer func() { _ = unix.Munmap(room) }() // fails only for a wrong argument
	sums := view.As[float32](room)
	for i, share := range growth {
		p := newPass(b, sums, sampled[i], int(share*float64(centroids))-b.Centroids())
		if i == len(growth)-1 {
			p.wanted = 0 // no pass would be left to move them
		}
		sample := c.Sample(float64(sampled[i])/float64(c.Tokens), uint64(i+1))
		err := b.match(ctx, sample, p.work, func(w *worker) error {
			p.addUp(w, sample.workers())
			p.takeSeeds(w)
			p.fit.add(w.matches)
			progress(done+min(p.seen, sampled[i]), total)
			return nil
		})
		if err != nil {
			return nil, err
		}
		if p.seen > 0 {
			b.setCentroids(p.centroids(), sample.workers())
		}
		if share == 1 && p.seen > 0 { // from here on, far tokens look in more cells
			b.spread = float32(p.fit.Distances / float64(p.fit.Tokens))
		}
		done += sampled[i]
	}
	b.finish(0)
	return b, nil
}

// leaveRoom lowers a number of centroids, if adding more later would need longer codes.
func leaveRoom(centroids int) int {
	for _, codes := range []int{1 << 16, 1 << kernels.CentroidBits} {
		if centroids <= codes {
			return min(centroids, codes-mostAdded)
		}
	}
	return centroids
}

func (b *Codebook) findCentres(ctx context.Context, sample Batches) error {
	cls, tokens := newMean(b.clsWidth), newMean(b.width)
	err := process(ctx, sample, func(*worker) error { return nil }, func(w *worker) error {
		for _, doc := range w.documents {
			cls.add(doc.CLS)
			tokens.add(doc.BOW)
		}
		return nil
	})
	cls.store(b.clsCentre)
	tokens.store(b.centre)
	return err
}

// mean averages fp16 vectors.
type mean struct {
	sums  []float64
	row   []float32
	count float64
}

func newMean(width int) *mean {
	return &mean{sums: make([]float64, width), row: make([]float32, width)}
}

func (m *mean) add(rows []float16.Float16) {
	for ; len(rows) > 0; rows = rows[len(m.row):] {
		half.Widen(m.row, view.Bytes(rows))
		for i, value := range m.row {
			m.sums[i] += float64(value)
		}
		m.count++
	}
}

func (m *mean) store(into []float32) {
	for i, sum := range m.sums {
		into[i] = float32(sum / max(m.count, 1))
	}
}

// pass is one iteration of k-means.
type pass struct {
	book *Codebook
	// For each centroid: the sum of its tokens, the sum of their lengths, and their number.
	sums    []float32
	lengths []float32
	counts  []int32

	expected, seen int64 // tokens
	fit            Fit
	claims         float64 // the sum of those tokens' claims to be seeds
	wanted         int     // new centroids
	seeds          vectors
	due            float64 // the fraction of a seed that the tokens since the last one have earned
}

func newPass(b *Codebook, room []float32, expected int64, wanted int) *pass {
	sums := room[:b.Centroids()*len(b.centre)]
	clear(sums)
	return &pass{
		book: b, sums: sums, lengths: make([]float32, b.Centroids()), counts: make([]int32, b.Centroids()),
		expected: expected, wanted: wanted, seeds: vectors{width: len(b.centre)},
	}
}

func (p *pass) work(w *worker) {
	w.lengths = w.lengths[:0]
	row := make([]float32, len(p.book.centre))
	for _, doc := range w.documents {
		for token := range slices.Chunk(doc.BOW, p.book.width) {
			half.Widen(row[:len(token)], view.Bytes(token))
			w.lengths = append(w.lengths, length(row))
		}
	}
}

// addUp adds a batch's tokens to their centroids. Each processor has centroids of its own and takes the
// tokens in order, so the sums round the same way on any number of them.
func (p *pass) addUp(w *worker, workers int) {
	inParts(workers, len(p.counts), func(first, end int) {
		for i, m := range w.matches {
			if centroid := int(m.Centroid); centroid >= first && centroid < end {
				w.tokens.addTo(p.sums[centroid*w.tokens.width:], i)
				p.lengths[centroid] += w.lengths[i]
				p.counts[centroid]++
			}
		}
	})
}

// takeSeeds takes a batch's share of the new centroids.
func (p *pass) takeSeeds(w *worker) {
	for i := range w.matches {
		p.claims += w.claim(i)
	}
	p.seen += int64(len(w.matches))
	if p.claims == 0 {
		return
	}
	seedsPerClaim := float64(p.wanted) / (float64(p.expected) * p.claims / float64(p.seen))
	for i := range w.matches {
		claim := w.claim(i)
		p.due += claim * seedsPerClaim
		if claim > 0 && p.due >= 1 && p.seeds.count() < p.wanted {
			p.seeds.copyRow(&w.tokens, i)
			p.due--
		}
	}
}

// claim is a token's chance, up to a constant, of becoming a seed. It grows with the fourth power of the
// token's distance from its centroid, relative to its own length. It is 0 for a distance that rounding to
// 7 bits explains, since a seed there would only repeat the centroid.
func (w *worker) claim(token int) float64 {
	const rounding, farthest = 1. / 32, 2
	limit, squared := rounding*w.lengths[token], w.matches[token].Distance
	if squared <= limit*limit {
		return 0
	}
	relative := float64(min(squared/w.tokens.terms[token].Squares, farthest))
	return relative * relative
}

// centroids returns the seeds, and the mean of each centroid that has tokens. A mean is stretched to
// their length: it would otherwise be shorter the more they differ, and so score too low.
func (p *pass) centroids() *vectors {
	next, centre := &p.seeds, p.book.centre
	for i, count := range p.counts {
		if count == 0 {
			continue
		}
		mean := p.sums[i*len(centre):][:len(centre)]
		for k := range mean {
			mean[k] = mean[k]/float32(count) + centre[k]
		}
		stretch := p.lengths[i] / float32(count) / max(length(mean), negligible)
		for k := range mean {
			mean[k] *= stretch
		}
		next.add(mean, centre)
	}
	return next
}

// Error returns the mean squared distance of tokens from their centroids.
func (b *Codebook) Error(ctx context.Context, documents Batches) (mean float64, err error) {
	var fit Fit
	err = b.match(ctx, documents, func(*worker) {}, func(w *worker) error {
		fit.add(w.matches)
		return nil
	})
	return fit.Distances / float64(max(fit.Tokens, 1)), err
}

// Fit says how near some tokens are to their centroids.
type Fit struct {
	Tokens    int64
	Distances float64 // the sum of their squares
	Loose     int64   // documents
	far       farSample
}

func (f *Fit) add(matches []Match) {
	f.Tokens += int64(len(matches))
	for _, m := range matches {
		f.Distances += float64(m.Distance)
	}
}

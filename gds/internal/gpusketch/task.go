package gpusketch

import (
	"math"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/view"
)

// These sizes are the same in search.cu.
const (
	bins             = 4096
	countsBytes      = (2*bins + 4) * 4
	panelCountsBytes = (128 + 1) * sketch.Lanes * 4
	gatheredBytes    = 12
	wordBytes        = 16 // the widest load, to which every part of a task's memory is aligned
	signWordValues   = 32
)

// Task is one pass over a sketch for one query. It gives the same estimates as [sketch.Query].
type Task struct {
	Resident *Resident
	Query    *Query
	Allowed  *bitset.BitSet // nil allows every ordinal
	// AllowedCount is the number of ordinals that are allowed. It must be at least 1.
	AllowedCount int
	Breadth      sketch.Breadth

	// Ranking is the result. Its candidates are refined already, if the residuals are resident.
	Ranking sketch.Ranking

	done chan error
}

// taskRow is the Task struct of search.cu.
type taskRow struct {
	codebook, blocks, query, allowed, scores, counts, probes, gathered, kept, found uint64
	blockCount, ordinals, probeCount, gatherCount, keepCount, zeroedWords           int32
	roughScale, estimateScale                                                       scale
}

// scale is the Scale struct of search.cu.
type scale struct{ lowest, binsPerUnit float32 }

func scaleOf(lowest, highest float32) scale {
	const narrowest = 1e-30 // whose inverse still fits
	return scale{lowest, (bins - 2) / max(highest-lowest, narrowest)}
}

// found is the Found struct of search.cu.
type found struct {
	estimated, gathered, kept int32
	middleRough               float32
}

// Query is a query, laid out for the kernels.
type Query struct {
	head  queryHead
	image []byte
}

// queryHead is the Query struct of search.cu.
type queryHead struct {
	tokens, panels, clsWords, clsMagnitudes, signWords int32
	clsStep, step, empty                               float32
	signWeights                                        [len(sketch.SignQuery{}.Weights)]int16
}

// Reset lays a query out, and reuses the memory of the query before. With residuals, the query's signs
// must have been prepared.
func (q *Query) Reset(rounded *sketch.Rounded, withResiduals bool) {
	cls, tokens, signs := &rounded.CLS, rounded.Tokens(), &rounded.Signs
	q.head = queryHead{
		tokens: int32(len(tokens.Terms)), panels: int32(rounded.Panels()), clsWords: int32(len(cls.Words)), clsMagnitudes: int32(cls.Magnitudes),
		clsStep: cls.Step, step: rounded.Step, empty: rounded.Empty,
	}
	if withResiduals {
		q.head.signWords, q.head.signWeights = int32(signs.Width/signWordValues), signs.Weights
	}
	q.image = append(append(q.image[:0], view.Bytes([]queryHead{q.head})...), view.Bytes(cls.Words)...)
	for first := 0; first < len(tokens.Terms); first += sketch.Lanes {
		end := min(first+sketch.Lanes, len(tokens.Terms))
		// A lane without a token has zeros, and so adds nothing to an estimate.
		copy(q.grow(sketch.Lanes*view.Size[float32]()), view.Bytes(rounded.Factors[first:end]))
		rows := sketch.Rows{Width: tokens.Width, Values: tokens.Values[first*tokens.Width:], Terms: tokens.Terms[first:end]}
		transpose(view.As[uint64](q.grow(sketch.Lanes*tokens.Width)), sketch.Lanes, 0, rows)
		if withResiduals {
			scatterSignValues(q.grow(sketch.Lanes*signs.Width), signs.Values[first*signs.Width:end*signs.Width], signs.Width)
		}
	}
}

// grow adds zeros to the image, and returns them.
func (q *Query) grow(size int) []byte {
	q.image = append(q.image, make([]byte, size)...)
	return q.image[len(q.image)-size:]
}

// scatterSignValues lays some tokens' values out as Query.sign_values in search.cu describes.
func scatterSignValues(out []byte, values []int8, width int) {
	quads := view.As[uint32](out)
	for lane := range len(values) / width {
		for word := range width / signWordValues {
			v := (*[signWordValues]uint8)(view.Bytes(values[lane*width+word*signWordValues:]))
			for k := range 8 {
				quads[((2*word+k/4)*sketch.Lanes+lane)*4+k%4] = uint32(v[k]) | uint32(v[8+k])<<8 | uint32(v[16+k])<<16 | uint32(v[24+k])<<24
			}
		}
	}
}

func aligned(size int) int { return (size + wordBytes - 1) &^ (wordBytes - 1) }

// room is the size in bytes of each part of a task's working memory, and of its result.
type room struct{ scores, zeroed, probes, gathered, kept, result int }

func (r room) working() int { return r.scores + r.zeroed + r.probes + r.gathered + r.kept }

func (t *Task) mostEstimated() int {
	if t.Breadth.Probes == 0 || t.Query.head.panels+t.Query.head.clsWords == 0 {
		return t.AllowedCount
	}
	return min(2*t.Breadth.Gathered+t.Resident.unlisted, t.AllowedCount)
}

func (t *Task) mostKept() int { return min(2*t.Breadth.Kept, t.mostEstimated()) }

func (t *Task) room() room {
	panels, r := int(t.Query.head.panels), t.Resident
	return room{
		scores: panels * r.centroids * sketch.Lanes, zeroed: aligned(countsBytes + panels*panelCountsBytes + 4*r.ordinals),
		probes: panels * sketch.Lanes * sketch.MostProbes * 4, gathered: aligned(t.mostEstimated() * gatheredBytes),
		kept: aligned(t.mostKept() * gatheredBytes), result: aligned(view.Size[found]() + t.mostKept()*view.Size[sketch.Candidate]()),
	}
}

// row describes the task to the kernels, apart from its query and its allowed ordinals. Its working memory and
// its result start at the given addresses.
func (t *Task) row(working, result uint64) taskRow {
	r, head, room := t.Resident, &t.Query.head, t.room()
	tokenBound, clsBound := float32(head.tokens)*math.MaxInt8*head.step, r.clsScale*head.clsStep*float32(head.clsMagnitudes)
	row := taskRow{
		codebook: uint64(r.codebook.Ptr()), blocks: uint64(r.table.Ptr()), found: result,
		blockCount: int32(len(r.blocks)), ordinals: int32(r.ordinals), zeroedWords: int32(room.zeroed / wordBytes),
		probeCount: int32(t.Breadth.Probes), gatherCount: int32(min(max(t.Breadth.Gathered, 1), t.AllowedCount)), keepCount: int32(min(t.Breadth.Kept, t.AllowedCount)),
		roughScale: scaleOf(-clsBound, clsBound+tokenBound), estimateScale: scaleOf(-clsBound-tokenBound, clsBound+tokenBound),
	}
	row.scores = working
	row.counts = row.scores + uint64(room.scores)
	row.probes = row.counts + uint64(room.zeroed)
	row.gathered = row.probes + uint64(room.probes)
	row.kept = row.gathered + uint64(room.gathered)
	return row
}

// takeResult copies the task's result out of pinned memory.
func (t *Task) takeResult(result []byte) {
	f := view.As[found](result)[0]
	candidates := view.As[sketch.Candidate](result[view.Size[found]():])[:f.kept]
	t.Ranking = sketch.Ranking{
		Candidates: append(t.Ranking.Candidates[:0], candidates...), Estimated: int(f.estimated), Gathered: int(f.gathered), MiddleRough: f.middleRough,
	}
}

package sketch

import (
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
)

// The trained centroids are followed by one that stands for any token, and then by those that puts have
// added. Adding centroids changes no earlier number, so every file that exists stays valid.
//
// A document is loose if its tokens lie far from all centroids, as on a subject that training never saw. It
// gets the centroid that stands for any token. That one has the highest score for every query, so a loose
// document is always passed on to the next stage.
const (
	// mostAdded includes the centroid that stands for any token.
	mostAdded = maxCellRows

	// A token is far if its squared distance exceeds farFactor times the mean. A document is loose if its
	// tokens are far on average, with looseAllowance times the mean to spare for chance.
	farFactor      = 2
	looseAllowance = 8

	// mostFarTokens is the size of the sample that new centroids are made from.
	mostFarTokens = 1 << 15
	// leastLoose is how many loose documents make it worth writing the centroids again.
	leastLoose = 8
	// leastMembers is how many far tokens a new centroid must have.
	leastMembers = 2
)

// Anywhere returns the number of the centroid that stands for any token. A codebook that lacks it has
// no centroid of that number.
func (b *Codebook) Anywhere() uint32 { return uint32(b.trained()) }

// trained is the number of centroids that training made.
func (b *Codebook) trained() int {
	if len(b.cellEnds) == 0 {
		return 0
	}
	return int(b.cellEnds[len(b.cellEnds)-1])
}

// hasAnywhere is false only for a store without tokens, and for an old codebook that uses every 2-byte code.
func (b *Codebook) hasAnywhere() bool { return b.Centroids() > b.trained() }

// room is how many more centroids fit.
func (b *Codebook) room() int {
	return min(b.trained()+mostAdded, 1<<(8*b.CodeBytes())) - b.Centroids()
}

// finish prepares a trained or parsed codebook for assigning and searching.
func (b *Codebook) finish(spread float64) {
	b.typicalLength = typicalLength(b.centroids.terms[:b.trained()])
	if b.width > 0 && !b.hasAnywhere() && b.room() > 0 {
		b.centroids.add(slices.Clone(b.centre), b.centre)
	}
	b.queryLength = queryLengthFor(&b.centroids)
	b.SetSpread(spread)
}

// SetSpread gives a new codebook the mean squared distance of unseen tokens from their centroids. With 0,
// which means unknown, no document is loose.
func (b *Codebook) SetSpread(spread float64) {
	const least = 0.01 // of a centroid's squared length: a nearer token is as good as on its centroid
	if b.spread = float32(spread); spread > 0 {
		b.spread = max(b.spread, least*b.typicalLength*b.typicalLength)
	}
}

// typicalLength returns the greatest length among the rows, leaving out any few that are far longer than the rest.
func typicalLength(terms []Term) float32 {
	const few, farLonger = 0.01, 1.5
	if len(terms) == 0 {
		return 0
	}
	squares := make([]float32, len(terms))
	for i, term := range terms {
		squares[i] = term.Squares
	}
	slices.Sort(squares)
	usual := squares[len(squares)-1-min(int(math.Ceil(few*float64(len(squares)))), len(squares)/2)]
	beyond, _ := slices.BinarySearch(squares, math.Nextafter32(farLonger*farLonger*usual, math.MaxFloat32))
	return root(squares[beyond-1])
}

// FarDistance is the squared distance from its centroid beyond which a token is far.
func (b *Codebook) FarDistance() float32 {
	if b.spread == 0 {
		return math.MaxFloat32
	}
	return farFactor * b.spread
}

func (b *Codebook) isFar(m Match) bool { return m.Distance > b.FarDistance() }

func (b *Codebook) isLoose(matches []Match) bool {
	var sum float32
	for _, m := range matches {
		sum += m.Distance
	}
	return b.spread > 0 && b.hasAnywhere() && sum > b.spread*float32(farFactor*len(matches)+looseAllowance)
}

func (b *Codebook) farAmong(matches []Match) (far []int32) {
	for i, m := range matches {
		if b.isFar(m) {
			far = append(far, int32(i))
		}
	}
	return far
}

// matchAdded gives each far token an added centroid, if that is nearer.
func (a *assigner) matchAdded(b *Codebook, tokens *vectors, matches []Match) {
	if first := b.trained() + 1; first < b.Centroids() {
		a.improve(b, tokens, b.farAmong(matches), first, b.Centroids(), matches)
	}
}

// farSample is an even sample of the far tokens in loose documents.
type farSample struct {
	tokens    vectors
	distances []float32
	seen      int
	halvings  int // it has every 2ⁿth token that it has seen
}

func (s *farSample) add(tokens *vectors, i int, m Match) {
	if s.seen++; (s.seen-1)%(1<<s.halvings) != 0 {
		return
	}
	s.tokens.width = tokens.width
	s.tokens.copyRow(tokens, i)
	if s.distances = append(s.distances, m.Distance); len(s.distances) < mostFarTokens {
		return
	}
	all := *s
	*s = farSample{tokens: vectors{width: tokens.width}, seen: all.seen, halvings: all.halvings + 1}
	for i := 0; i < len(all.distances); i += 2 {
		s.tokens.copyRow(&all.tokens, i)
		s.distances = append(s.distances, all.distances[i])
	}
}

// Extend returns the codebook with centroids added for a fit's far tokens. It returns nil if there are too
// few loose documents to gain from that, or no room, or if the tokens form no clusters.
//
// Each token joins the nearest earlier leader if that at least halves its squared distance, and otherwise
// becomes a leader itself. A leader's tokens then give one centroid.
func (b *Codebook) Extend(fit *Fit) *Codebook {
	if fit.Loose < leastLoose || b.room() <= 0 {
		return nil
	}
	var a assigner
	far, leaders := &fit.far.tokens, vectors{width: fit.far.tokens.width}
	var members [][]int32
	lead := func(token int32) {
		if leaders.count() < maxCellRows {
			leaders.copyRow(far, int(token))
			members = append(members, []int32{token})
		}
	}
	for group := range slices.Chunk(a.all(far), kernels.Tile) { // small groups, since two of one group cannot join each other
		a.compare(far, group, &leaders, 0, leaders.count(), func(token int32, nearest *keys, lane int) {
			if m := splitKey(nearest[0][lane]); m.Distance < fit.far.distances[token]/2 {
				members[m.Centroid] = append(members[m.Centroid], token)
			} else {
				lead(token)
			}
		})
	}
	members = slices.DeleteFunc(members, func(tokens []int32) bool { return len(tokens) < leastMembers })
	if len(members) < leastLoose {
		return nil
	}
	slices.SortStableFunc(members, func(a, b []int32) int { return len(b) - len(a) })
	extended, added := *b, means(far, members[:min(len(members), b.room())])
	extended.centroids = vectors{b.centroids.width, slices.Clone(b.centroids.values), slices.Clone(b.centroids.terms)}
	for i := range added.count() {
		extended.centroids.copyRow(added, i)
	}
	extended.queryLength = queryLengthFor(&extended.centroids)
	return &extended
}

package rewrite

import (
	"context"
	"math/rand/v2"

	"github.com/gdsembed/gdsembed/internal/cpus"
	"golang.org/x/sync/errgroup"
)

const (
	// A split is trained on a sample, so that a large range is swept only once at each level.
	sampleSize  = 2048
	splitRounds = 8
	leafSize    = 2
	// The first splits are few and shape everything below them, so they get the best of several
	// longer attempts.
	carefulDepth    = 6
	carefulSize     = 128
	carefulAttempts = 4
	carefulRounds   = 30
	// maxDepth bounds the work when splits keep coming out lopsided.
	maxDepth = 64
	// parallelSize is the least range that is worth a goroutine of its own.
	parallelSize = 4096
)

// orderBySimilarity splits the directions in two by 2-means, and then each half, so that documents
// that are close in direction end up close in the slice. The result is deterministic.
func orderBySimilarity(ctx context.Context, directions []direction) error {
	var running errgroup.Group
	running.SetLimit(cpus.Half())
	c := clusterer{running: &running, random: rand.New(rand.NewPCG(1, 1))}
	running.Go(func() error { return c.order(ctx, directions, &vector{}, &vector{}, 0) })
	return running.Wait()
}

type clusterer struct {
	running *errgroup.Group
	random  *rand.Rand
	sample  []direction
	sides   []uint8
}

// order arranges a range that lies between neighbours with the centres before and after.
func (c *clusterer) order(ctx context.Context, directions []direction, before, after *vector, depth int) error {
	if err := ctx.Err(); err != nil || len(directions) <= leafSize || depth == maxDepth {
		return err
	}
	centres := c.split(directions, depth)
	// Turn each half towards the neighbour that it resembles, so the seams join similar documents.
	var lean float32
	for i := range directionWidth {
		lean += (centres[0][i] - centres[1][i]) * (before[i] - after[i])
	}
	if lean < 0 {
		centres[0], centres[1] = centres[1], centres[0]
	}
	cut := between(&centres).partition(directions)
	if cut == 0 || cut == len(directions) {
		return nil // they are all alike
	}
	first := c
	if cut >= parallelSize { // with random numbers of its own, the result is the same on whichever goroutine it runs
		first = &clusterer{running: c.running, random: rand.New(rand.NewPCG(c.random.Uint64(), 1))}
	}
	orderFirst := func() error { return first.order(ctx, directions[:cut], before, &centres[1], depth+1) }
	if first == c || !c.running.TryGo(orderFirst) {
		if err := orderFirst(); err != nil {
			return err
		}
	}
	return c.order(ctx, directions[cut:], &centres[0], after, depth+1)
}

// split returns the centres of a range's two halves.
func (c *clusterer) split(directions []direction, depth int) (best [2]vector) {
	attempts, rounds := 1, splitRounds
	if depth < carefulDepth && len(directions) > carefulSize {
		attempts, rounds = carefulAttempts, carefulRounds
	}
	if len(directions) > sampleSize {
		c.sample = c.sample[:0]
		for i := range sampleSize {
			c.sample = append(c.sample, directions[i*len(directions)/sampleSize])
		}
		directions = c.sample
	}
	var most float32
	for range attempts {
		if centres, gain := c.train(directions, rounds); gain > most {
			best, most = centres, gain
		}
	}
	return best
}

// train runs 2-means from a random division. The gain is proportional to the variance it explains.
func (c *clusterer) train(directions []direction, rounds int) (centres [2]vector, gain float32) {
	var sums [2]vector
	var counts [2]float32
	c.sides = c.sides[:0]
	for i := range directions {
		side := uint8(i)
		if i > 1 {
			side = uint8(c.random.Uint32() & 1)
		}
		c.sides = append(c.sides, side)
		sums[side].add(&directions[i], 1)
		counts[side]++
	}
	for round, moved := 0, true; moved && min(counts[0], counts[1]) > 0; round++ {
		for side := range centres {
			for i, sum := range &sums[side] {
				centres[side][i] = sum / counts[side]
			}
		}
		if round == rounds {
			break
		}
		border := between(&centres)
		moved = false
		for i := range directions {
			if side := border.side(&directions[i]); side != c.sides[i] {
				sums[side].add(&directions[i], 1)
				sums[1-side].add(&directions[i], -1)
				counts[side]++
				counts[1-side]--
				c.sides[i], moved = side, true
			}
		}
	}
	for _, distance := range &between(&centres).normal {
		gain += distance * distance
	}
	return centres, gain * counts[0] * counts[1]
}

// plane is the set of points that are equally far from two centres.
type plane struct {
	normal vector
	offset float32
}

func between(centres *[2]vector) *plane {
	var p plane
	for i := range directionWidth {
		p.normal[i] = centres[1][i] - centres[0][i]
		p.offset += p.normal[i] * (centres[1][i] + centres[0][i]) / 2
	}
	return &p
}

// side returns which centre is nearer.
func (p *plane) side(s *direction) uint8 {
	if s.dot(&p.normal) > p.offset {
		return 1
	}
	return 0
}

// partition moves the directions of side 0 to the front, and returns how many they are.
func (p *plane) partition(directions []direction) int {
	cut := 0
	for i := range directions {
		if p.side(&directions[i]) == 0 {
			directions[cut], directions[i] = directions[i], directions[cut]
			cut++
		}
	}
	return cut
}

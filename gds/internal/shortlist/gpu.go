package shortlist

import (
	"context"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
	"github.com/gdsembed/gdsembed/internal/collector"
)

// UseGPU moves the estimates to the GPU, if the sketch fits there. Call Close afterwards.
func (s *Source) UseGPU(ctx context.Context, keeper *gpusketch.Keeper, version uint64) (err error) {
	s.resident, err = keeper.Pin(ctx, gpusketch.Source{Version: version, Codebook: s.Codebook, Segments: s.Segments, View: s.Store.View})
	return err
}

// Close lets go of the sketch on the GPU.
func (s *Source) Close() error { return s.resident.Release() }

// searchOnGPU estimates every document's score. A GPU gets through 100 million tokens in about a
// millisecond, which is little beside reading the shortlist. So it does without the lists.
func (c *Chooser) searchOnGPU(count int) ([]int64, error) {
	documents, each := c.starts[len(c.Segments)], c.onGPU.PieceDocuments()
	chosen := collector.New(count)
	err := c.Each((documents+each-1)/each, func(piece int) error {
		first := piece * each
		return c.onGPU.Range(first, min(each, documents-first), func(estimates, peaks []float32) error {
			offer := func(i int) error { return c.offer(chosen, estimates[i], first+i) }
			return c.Store.View(func() error { return offerBest(chosen, count, estimates, peaks, offer) })
		})
	})
	if err != nil {
		return nil, err
	}
	return c.ids(chosen)
}

// offerBest calls offer for those of some estimates that may be among the best. It offers bands of
// them, from the top down, until the rest are too low. The first band is all that it takes, unless
// documents in it are deleted or ruled out.
func offerBest(into *collector.Best, count int, estimates, peaks []float32, offer func(i int) error) error {
	const widening = 4
	upper := float32(math.Inf(1))
	for groups := count; upper > into.Floor(); groups *= widening {
		highest := collector.New(groups)
		for group, peak := range peaks {
			if peak >= into.Floor() {
				highest.Add(peak, int64(group))
			}
		}
		highest.Entries()
		lower := max(highest.Floor(), into.Floor())
		for group, peak := range peaks {
			if peak < lower {
				continue
			}
			first := group * gpusketch.GroupDocuments
			for i := first; i < min(first+gpusketch.GroupDocuments, len(estimates)); i++ {
				if estimates[i] < lower || estimates[i] >= upper {
					continue
				}
				if err := offer(i); err != nil {
					return err
				}
			}
		}
		into.Entries()
		upper = lower
	}
	return nil
}

func (c *Chooser) amongOnGPU(ids []int64, count int) ([]int64, error) {
	chosen, pieces := collector.New(count), slices.Collect(slices.Chunk(ids, gpusketch.MostListed))
	err := c.Each(len(pieces), func(piece int) error {
		return c.Store.View(func() error { return c.offerListed(chosen, count, pieces[piece]) })
	})
	if err != nil {
		return nil, err
	}
	return c.ids(chosen)
}

func (c *Chooser) offerListed(into *collector.Best, count int, ids []int64) error {
	ordinals := make([]int64, 0, len(ids))
	for _, id := range ids {
		ordinal, err := c.ordinal(id)
		if err != nil {
			return err
		}
		if ordinal >= 0 {
			ordinals = append(ordinals, int64(ordinal))
		}
	}
	return c.onGPU.Among(ordinals, func(estimates, peaks []float32) error {
		return offerBest(into, count, estimates, peaks, func(i int) error { return c.offer(into, estimates[i], int(ordinals[i])) })
	})
}

package shortlist

import (
	"context"
	"slices"

	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
)

// UseGPU moves the estimates to the GPU, if the sketch fits there. Call Close afterwards.
func (s *Source) UseGPU(ctx context.Context, keeper *gpusketch.Keeper, version uint64) (err error) {
	s.resident, err = keeper.Pin(ctx, gpusketch.Source{Version: version, Codebook: s.Codebook, Segments: s.Segments, View: s.Store.View})
	return err
}

// Close lets go of the sketch on the GPU.
func (s *Source) Close() error { return s.resident.Release() }

// searchOnGPU estimates every document's score. A GPU does that in less time than the launches would
// take that follow the lists, and no document is then lost for being in none of them.
func (c *Chooser) searchOnGPU(count int) ([]int64, error) {
	chosen, documents := best{count: count}, c.starts[len(c.Segments)]
	each := c.onGPU.PieceDocuments()
	err := c.Each((documents+each-1)/each, func(piece int) error {
		first := piece * each
		return c.onGPU.Range(first, min(each, documents-first), func(estimates []float32) error {
			return c.Store.View(func() error { return c.offerAll(&chosen, estimates, first) })
		})
	})
	if err != nil {
		return nil, err
	}
	return c.ids(&chosen)
}

// offerAll offers consecutive documents. Most are below the floor, and cost one comparison.
func (c *Chooser) offerAll(into *best, estimates []float32, first int) error {
	floor := lowestScore(into.floor)
	for i, estimate := range estimates {
		if estimate < floor {
			continue
		}
		if err := c.offer(into, estimate, first+i); err != nil {
			return err
		}
		floor = lowestScore(into.floor)
	}
	return nil
}

func (c *Chooser) amongOnGPU(ids []int64, count int) ([]int64, error) {
	chosen, pieces := best{count: count}, slices.Collect(slices.Chunk(ids, gpusketch.MostListed))
	err := c.Each(len(pieces), func(piece int) error {
		return c.Store.View(func() error { return c.offerListed(&chosen, pieces[piece]) })
	})
	if err != nil {
		return nil, err
	}
	return c.ids(&chosen)
}

func (c *Chooser) offerListed(into *best, ids []int64) error {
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
	return c.onGPU.Among(ordinals, func(estimates []float32) (err error) {
		for i := 0; i < len(estimates) && err == nil; i++ {
			err = c.offer(into, estimates[i], int(ordinals[i]))
		}
		return err
	})
}

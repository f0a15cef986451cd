package rewrite

import (
	"context"
	"fmt"

	"github.com/gdsembed/gdsembed/internal/store/catalog"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// fitToDisk checks that the disk has room for a rewrite. If not, it narrows the rewrite to a single
// segment, and reports true. Among the segments that fit, it picks the segment that frees the most space.
// scale is the size of the output as a share of the live input.
func (r *rewrite) fitToDisk(ctx context.Context, dir *vfs.Dir, scale float64) (narrowed bool, err error) {
	const spare = 8 * segment.BlockBytes // for the manifest, and the last block of each file
	room, whole := dir.Room()-spare, int64(0)
	for i := r.from; i < r.to; i++ {
		whole += r.source.Segments[i].DiskBytes() + r.scratchBytes(i)
	}
	if whole <= room {
		return false, nil
	}
	best, bestGain, anyDead := -1, int64(0), false
	whole = 0
	var allScratch int64
	for i := r.from; i < r.to; i++ {
		share, err := r.source.LiveShare(ctx, i)
		if err != nil {
			return false, err
		}
		size := r.source.Segments[i].DiskBytes()
		live, scratch := int64(share*float64(size)), int64(share*float64(r.scratchBytes(i)))
		whole, allScratch = whole+live, allScratch+scratch
		if share < 1 && !r.source.Segments[i].Adopted() {
			anyDead = true
			if live+scratch <= room && size-live > bestGain {
				best, bestGain = i, size-live
			}
		}
	}
	need := int64(scale*float64(whole)) + allScratch
	switch {
	case need <= room:
		return false, nil
	case best >= 0:
		r.from, r.to, r.convertTo, r.Order, r.Cluster = best, best+1, nil, OrderGiven, nil
		return true, nil
	case !anyDead && r.onlyReclaims():
		r.to = r.from // there is no space left to reclaim
		return false, nil
	}
	if err := dir.CheckRoom(need + spare); err != nil {
		return false, fmt.Errorf("%w; a compaction copies the live documents of a segment before it frees the rest, so delete more documents or free some space", err)
	}
	return false, nil
}

// scratchBytes estimates the temporary files that rewriting a whole segment takes: a second copy of its metadata.
func (r *rewrite) scratchBytes(seg int) int64 { return catalog.Bytes(r.source.Segments[seg : seg+1]) }

// onlyReclaims reports whether the rewrite keeps the order and the encoding of the records.
func (r *rewrite) onlyReclaims() bool {
	return r.Order == OrderGiven && r.Cluster == nil && r.convertTo == nil
}

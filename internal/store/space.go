package store

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Space describes the disk that holds a store: its Free bytes, the Reserve that is kept for deletes
// and compactions, and whether it is so Full that puts are refused.
type Space = vfs.Space

// DiskSpace measures the disk of the folder dir.
func DiskSpace(dir string) (Space, error) {
	folder, err := vfs.FS{}.OpenDir(dir)
	if err != nil {
		return Space{}, err
	}
	defer folder.Close()
	return folder.Space(), nil
}

// segmentBytes returns the size of a segment's files.
func (s *Store) segmentBytes(segment int) int64 {
	g := s.segments[segment]
	size := g.DataBytes + int64(len(g.table.file)+len(g.names.file))
	if s.sketches != nil {
		size += int64(len(s.sketches[segment].mapped))
	}
	return size
}

// liveShare returns the share of a segment's bytes that belongs to entries which no later segment hides.
func (s *Store) liveShare(ctx context.Context, segment int) (float64, error) {
	var live, all float64
	for position := range s.segments[segment].table.length {
		err := s.View(func() error {
			rec, newest, err := s.newestAt(segment, position)
			size := float64(entryBytes + s.RecordBytes(rec.place.count()))
			if all += size; newest {
				live += size
			}
			return cmp.Or(err, ctx.Err())
		})
		if err != nil {
			return 0, err
		}
	}
	return live / all, nil
}

// fitToDisk narrows a rewrite that the disk has no room for to the one segment that fits and frees
// the most, and then reports true. scale is the size of the output as a share of the live input.
func (r *rewrite) fitToDisk(ctx context.Context, dir *vfs.Dir, scale float64) (narrowed bool, err error) {
	const spare = 8 * blockBytes // for the manifest, and the last block of each file
	room, whole := dir.Room()-spare, int64(0)
	for i := r.from; i < r.to; i++ {
		whole += r.source.segmentBytes(i)
	}
	if whole <= room {
		return false, nil
	}
	best, bestGain, anyDead := -1, int64(0), false
	whole = 0
	for i := r.from; i < r.to; i++ {
		share, err := r.source.liveShare(ctx, i)
		if err != nil {
			return false, err
		}
		size := r.source.segmentBytes(i)
		live := int64(share * float64(size))
		whole += live
		if share < 1 && r.source.segments[i].Adopted == "" {
			anyDead = true
			if live <= room && size-live > bestGain {
				best, bestGain = i, size-live
			}
		}
	}
	need := int64(scale * float64(whole))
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

// onlyReclaims reports whether the rewrite keeps the order and the encoding of the records.
func (r *rewrite) onlyReclaims() bool {
	return r.Order == OrderGiven && r.Cluster == nil && r.convertTo == nil
}

package index

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"github.com/gdsembed/gdsembed/internal/storeparts"
)

// parts is a store as the engine sees it.
type parts struct{ store *Store }

func init() {
	storeparts.Of = func(store any) storeparts.Store { return parts{store.(*Store)} }
	storeparts.BuildSketch = func(ctx context.Context, dir string, opts storeparts.BuildOptions) error {
		return buildSketch(ctx, vfs.FS{}, dir, opts)
	}
}

func (p parts) Codec() *codec.Codec { return p.store.codec }

func (p parts) DataFile(segment int) *os.File { return p.store.segments[segment].data.file }

func (p parts) ChangedSince(earlier storeparts.Store, visit func(ids []int64) bool) error {
	return p.store.changedSince(earlier.(parts).store, visit)
}

func (p parts) SharesAllFiles(other storeparts.Store) bool {
	s, o := p.store, other.(parts).store
	return slices.Equal(s.segments, o.segments) && slices.Equal(s.sketchFiles(), o.sketchFiles())
}

func (p parts) Begin(ctx context.Context, wait time.Duration) (any, error) {
	return begin(ctx, vfs.FS{}, p.store.path, BeginOptions{Wait: wait}, p.store)
}

func (p parts) VisitLive(ctx context.Context, segment, part, parts int, visit func(id, offset int64)) error {
	return p.store.visitLive(ctx, segment, part, parts, visit)
}

func (p parts) Sketch() (_ *storeparts.Sketch, err error) {
	s, m := p.store, p.store.manifest
	if m.Sketch == nil {
		return nil, nil
	}
	k := &storeparts.Sketch{Shortlist: m.grown(m.Sketch.Shortlist), CLSShortlist: m.grown(m.Sketch.CLSShortlist)}
	k.Codebook, err = s.codebook()
	k.Segments = make([]*sketch.File, len(s.segments))
	for i := 0; i < len(k.Segments) && err == nil; i++ {
		k.Segments[i], err = s.sketchOf(i)
	}
	if err != nil {
		return nil, err
	}
	return k, nil
}

func (p parts) View(f func() error) error { return p.store.view(f) }

func (p parts) LiveID(segment, position int) (int64, error) {
	rec, newest, err := p.store.newestAt(segment, position)
	if !newest || rec.place == tombstone {
		return -1, err
	}
	return rec.id, nil
}

func (p parts) ID(segment, position int) (int64, error) {
	return p.store.segments[segment].table.idAt(position)
}

func (p parts) Position(id int64) (segment, position int, err error) {
	at, position, err := p.store.find(id)
	if err != nil {
		return -1, 0, inDocument(id, "", err)
	}
	return int(at.Segment), position, nil
}

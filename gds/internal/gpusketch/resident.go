package gpusketch

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/kernel"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/view"
)

// Source is a snapshot's sketch, as the host has it.
type Source struct {
	// Version is greater for a later snapshot.
	Version  uint64
	Codebook *sketch.Codebook
	Segments []*sketch.File
	// View runs f while the segments' memory may be read.
	View func(f func() error) error
}

// Resident is a snapshot's sketch on the GPU: its centroids and its documents' codes, but no lists. It
// knows a document by its ordinal, which is its position in all of the segments together.
type Resident struct {
	keeper  *Keeper
	version uint64
	users   atomic.Int64
	// parts are known by the *sketch.Codebook or *sketch.Block that they copy. Snapshots that have a
	// file in common have the same pointers for it, so a commit uploads only what it has added.
	parts map[any]*part

	codebook, table   device.Buffer // the table has a blockRow for each block
	centroids, blocks int
	documents, bytes  int // of all the blocks
}

// part is memory that snapshots share.
type part struct {
	device.Buffer
	users          atomic.Int64
	clsAt, codesAt uint64 // in a block, after its ends
}

// blockRow is the Block struct of sketch.cu.
type blockRow struct{ first, ends, cls, codes uint64 }

// load uploads the parts that none of some earlier residents has. Those may be nil.
func (r *Resident) load(ctx context.Context, source Source, earlier ...*Resident) error {
	r.parts = map[any]*part{}
	r.share(source.Codebook, earlier)
	var blocks []*sketch.Block
	for _, file := range source.Segments {
		for i := range file.Blocks {
			blocks = append(blocks, &file.Blocks[i])
			r.share(&file.Blocks[i], earlier)
		}
	}
	if r.parts[source.Codebook] == nil {
		buffer, err := r.keeper.gpu.uploadCodebook(source.Codebook)
		if err != nil {
			return err
		}
		r.add(source.Codebook, &part{Buffer: buffer})
	}
	r.codebook, r.centroids, r.blocks = r.parts[source.Codebook].Buffer, source.Codebook.Centroids(), len(blocks)
	var rows []blockRow
	for _, block := range blocks {
		if err := r.loadBlock(ctx, source, block); err != nil {
			return err
		}
		p := r.parts[block]
		start := kernel.Address(p.Buffer)
		rows = append(rows, blockRow{uint64(r.documents), start, start + p.clsAt, start + p.codesAt})
		r.documents += block.Documents()
		r.bytes += int(p.Size())
	}
	var err error
	r.table, err = r.keeper.gpu.upload(view.Bytes(rows))
	return err
}

func (r *Resident) share(key any, earlier []*Resident) {
	for _, other := range earlier {
		if other != nil && other.parts[key] != nil {
			r.add(key, other.parts[key])
			return
		}
	}
}

func (r *Resident) add(key any, p *part) {
	p.users.Add(1)
	r.parts[key] = p
}

func (r *Resident) loadBlock(ctx context.Context, source Source, block *sketch.Block) error {
	if r.parts[block] != nil {
		return nil
	}
	var contents sketch.Contents
	err := source.View(func() (err error) {
		contents, err = block.Copy(source.Codebook)
		return err
	})
	if err != nil {
		return err
	}
	buffer, err := r.keeper.gpu.upload(slices.Concat(view.Bytes(contents.Ends), contents.CLS, contents.Codes))
	if err != nil {
		return err
	}
	clsAt := sizeOf(contents.Ends)
	r.add(block, &part{Buffer: buffer, clsAt: clsAt, codesAt: clsAt + sizeOf(contents.CLS)})
	return context.Cause(ctx)
}

// Release drops a user, and the last one frees the memory. Nil has none.
func (r *Resident) Release() error {
	if r == nil || r.users.Add(-1) > 0 {
		return nil
	}
	err := r.table.Free()
	for _, p := range r.parts {
		if p.users.Add(-1) == 0 {
			err = errors.Join(err, p.Free())
		}
	}
	return err
}

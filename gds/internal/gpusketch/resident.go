package gpusketch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/kernel"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/view"
)

// residualPartBytes is how much of the residuals is checked and uploaded at a time.
const residualPartBytes = 4 << 20

// Source is a snapshot's sketch, as the host has it.
type Source struct {
	// Version is greater for a later snapshot.
	Version   uint64
	Codebook  *sketch.Codebook
	Segments  []*sketch.File
	Residuals []*sketch.Residuals // by segment, or nil
	// View runs f while the segments' memory may be read.
	View func(f func() error) error
}

// Resident is a snapshot's sketch on the GPU. It knows a document by its ordinal.
type Resident struct {
	gpu     GPU
	version uint64
	users   atomic.Int64
	// parts are known by the *sketch.Codebook, *sketch.Block or *sketch.ResidualBlock that they copy. Snapshots
	// that have a file in common have the same pointers for it, so a commit uploads only what it has added.
	parts map[any]*part

	codebook, table device.Buffer // the table has the blocks
	blocks          []blockRow
	hasResiduals    bool
	centroids       int
	ordinals        int
	unlisted        int     // documents in blocks without lists
	clsScale        float32 // the greatest of any document
}

// part is memory that snapshots share.
type part struct {
	device.Buffer
	users    atomic.Int64
	row      blockRow // with the addresses of what this part holds
	clsScale float32
}

// blockRow is the Block struct of search.cu.
type blockRow struct {
	codeEnds, listEnds, residualEnds, codes, lists, residuals, cls uint64
	first, documents, listedCentroids, _                           int32
}

// HasResiduals reports whether the residuals are on the GPU too.
func (r *Resident) HasResiduals() bool { return r.hasResiduals }

// load uploads the centroids and blocks that none of some earlier residents has. Those may be nil.
func (r *Resident) load(ctx context.Context, source Source, earlier ...*Resident) error {
	r.parts = map[any]*part{}
	var blocks []*sketch.Block
	for i, file := range source.Segments {
		for j := range file.Blocks {
			blocks = append(blocks, &file.Blocks[j])
			r.share(&file.Blocks[j], earlier)
			if source.Residuals != nil {
				r.share(&source.Residuals[i].Blocks[j], earlier)
			}
		}
	}
	if r.share(source.Codebook, earlier); r.parts[source.Codebook] == nil {
		buffer, err := r.gpu.uploadCodebook(source.Codebook)
		if err != nil {
			return err
		}
		r.add(source.Codebook, &part{Buffer: buffer})
	}
	r.codebook, r.centroids = r.parts[source.Codebook].Buffer, source.Codebook.Centroids()
	for _, block := range blocks {
		if err := r.loadBlock(ctx, source, block); err != nil {
			return err
		}
		p := r.parts[block]
		r.blocks, r.clsScale = append(r.blocks, p.row), max(r.clsScale, p.clsScale)
		r.blocks[len(r.blocks)-1].first = int32(r.ordinals)
		if r.ordinals += block.Documents(); !block.HasLists() {
			r.unlisted += block.Documents()
		}
	}
	return nil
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
	var c sketch.Contents
	err := source.View(func() (err error) {
		c, err = block.Copy(source.Codebook)
		return err
	})
	if err != nil {
		return err
	}
	// The sections with wider elements come first, which aligns them all.
	sections := [][]byte{view.Bytes(c.Codes.Ends), view.Bytes(c.Lists.Ends), c.CLS, c.Lists.Data, c.Codes.Data}
	buffer, err := r.gpu.upload(slices.Concat(sections...))
	if err != nil {
		return err
	}
	p := &part{Buffer: buffer, clsScale: c.CLSScale, row: blockRow{documents: int32(len(c.Codes.Ends)), listedCentroids: int32(len(c.Lists.Ends))}}
	address := kernel.Address(buffer)
	for i, field := range []*uint64{&p.row.codeEnds, &p.row.listEnds, &p.row.cls, &p.row.lists, &p.row.codes} {
		*field, address = address, address+sizeOf(sections[i])
	}
	r.add(block, p)
	return context.Cause(ctx)
}

// loadResiduals follows load. It leaves room on the GPU for the working memory of searches.
func (r *Resident) loadResiduals(ctx context.Context, source Source) (err error) {
	var headroom device.Buffer
	defer func() { err = errors.Join(err, headroom.Free()) }()
	row := 0
	for i, file := range source.Segments {
		for j := range file.Blocks {
			block := &source.Residuals[i].Blocks[j]
			if r.parts[block] == nil && headroom.Size() == 0 && block.Bytes() > residualPartBytes {
				if headroom, err = r.gpu.Device.Alloc(launchesAtOnce * launchBytes); err != nil {
					return err
				}
			}
			if err := r.loadResidualBlock(ctx, source, block, file.Blocks[j].Documents()); err != nil {
				return err
			}
			r.blocks[row].residualEnds, r.blocks[row].residuals = r.parts[block].row.residualEnds, r.parts[block].row.residuals
			row++
		}
	}
	r.hasResiduals = true
	return nil
}

func (r *Resident) loadResidualBlock(ctx context.Context, source Source, block *sketch.ResidualBlock, documents int) error {
	if r.parts[block] != nil {
		return nil
	}
	ends := make([]uint32, 0, documents)
	endBytes := int64(documents * view.Size[uint32]())
	buffer, err := r.gpu.Alloc(endBytes + int64(block.Bytes()))
	var copied []byte
	for offset := endBytes; len(ends) < documents && err == nil; offset += int64(len(copied)) {
		err = source.View(func() (err error) {
			copied, ends, err = block.Copy(copied[:0], ends, residualPartBytes)
			return err
		})
		var rest device.Buffer
		if err == nil {
			rest, err = buffer.Slice(offset, buffer.Size()-offset)
		}
		if err == nil {
			err = rest.Upload(copied)
		}
	}
	if err == nil {
		err = buffer.Upload(view.Bytes(ends))
	}
	if err != nil {
		return errors.Join(err, buffer.Free())
	}
	r.add(block, &part{Buffer: buffer, row: blockRow{residualEnds: kernel.Address(buffer), residuals: kernel.Address(buffer) + uint64(endBytes)}})
	return context.Cause(ctx)
}

// dropResiduals lets go of the residuals that have been loaded.
func (r *Resident) dropResiduals() (err error) {
	maps.DeleteFunc(r.parts, func(key any, p *part) bool {
		_, isResiduals := key.(*sketch.ResidualBlock)
		if isResiduals {
			err = errors.Join(err, p.release())
		}
		return isResiduals
	})
	return err
}

func (r *Resident) uploadTable() (err error) {
	r.table, err = r.gpu.upload(view.Bytes(r.blocks))
	return err
}

// Release drops a user, and the last one frees the memory. Nil has none.
func (r *Resident) Release() error {
	if r == nil || r.users.Add(-1) > 0 {
		return nil
	}
	err := r.table.Free()
	for _, p := range r.parts {
		err = errors.Join(err, p.release())
	}
	return err
}

func (p *part) release() error {
	if p.users.Add(-1) > 0 {
		return nil
	}
	return p.Free()
}

package fetch

import (
	"cmp"

	"github.com/gdsembed/gdsembed/parse"
)

const (
	// A GPU passes over a record once for every 32 tokens of each query, and each pass over the arena
	// crosses PCIe. If a piece's records get stagedPasses or more on average, they are first copied to GPU
	// memory.
	stagedPasses = 4
	// The kernels need each record to start at a multiple of stagedAlignment.
	stagedAlignment = 16
)

// scorePiece verifies a piece, and fills in the results of the workspace's pairs: one for each use of
// each record, in their order. A GPU scores while it verifies, so that the two share one wait.
func (s *scoring) scorePiece(w *Workspace, p *Piece) (err error) {
	verify := func() error { return p.Verify(w, nil) }
	acrossPCIe := p.Device.IsGPU() && p.source.Bytes() != nil
	if !acrossPCIe || int64(len(w.pairs))*s.weight < stagedPasses*int64(len(p.records)) {
		return s.score(w, p.source, p.source, verify)
	}

	copying := parse.Job{Source: p.source, Records: make([]parse.Record, len(p.records))}
	var size int64
	pairs := w.pairs
	for i, r := range p.records {
		copying.Records[i] = parse.Record{Offset: r.At, CopyTo: size, Tokens: p.tokens(r)}
		uses := p.uses(r)
		for k := range pairs[:uses] {
			pairs[k].CLS, pairs[k].BOW = size, size+int64(s.codec.CLSBytes())
		}
		pairs = pairs[uses:]
		size += (int64(p.recordBytes(p.tokens(r))) + stagedAlignment - 1) &^ (stagedAlignment - 1)
	}
	if copying.Copy, err = p.Pool.Alloc(size); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, copying.Copy.Free()) }()
	if err := w.split(s.codec, &copying); err != nil {
		return err
	}
	return s.score(w, copying.Copy, copying.Copy, verify)
}

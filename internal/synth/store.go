package synth

import (
	"context"
	"fmt"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Store writes documents 0 to documents-1 to a new store in dir.
func (p Profile) Store(ctx context.Context, dir string, seed uint64, documents int64, options store.WriteOptions, progress func(done, total int64)) error {
	if documents < 0 || documents > base.MaxDocuments {
		return fmt.Errorf("cannot generate %d documents: a store holds 0 to %d", documents, base.MaxDocuments)
	}
	w, err := store.Create(vfs.FS{}, dir, p.Shape, options)
	if err != nil {
		return err
	}
	defer func() { _ = w.Abort() }() // the first error is the one to report
	var doc base.Document
	for id := range documents {
		if err := w.Put(p.Document(seed, id, &doc)); err != nil {
			return err
		}
		if id%1024 == 0 {
			if err := ctx.Err(); err != nil {
				return err
			}
			progress(id, documents)
		}
	}
	progress(documents, documents)
	return w.Commit(ctx)
}

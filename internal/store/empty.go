package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// CreateEmpty makes sure that dir holds a store. A new store has no widths and no kind of id until its
// first put. If someone else is creating the store, CreateEmpty waits until they finish, for as long as
// opts allows.
func CreateEmpty(ctx context.Context, fs vfs.FS, dir string, opts BeginOptions) error {
	// A rival that renames or removes the folder can make any step fail. A lasting cause fails each attempt.
	const attempts, pause = 5, 5 * time.Millisecond
	for start, failures := time.Now(), 0; ; time.Sleep(pause) {
		err := createIfAbsent(ctx, fs, dir, opts.Model)
		locked := errors.Is(err, base.ErrLocked)
		if !locked {
			failures++
		}
		if err == nil || failures == attempts || locked && opts.Wait != 0 && time.Since(start) > opts.Wait {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

func createIfAbsent(ctx context.Context, fs vfs.FS, dir, model string) error {
	existing, err := Open(dir)
	if err == nil {
		return errors.Join(existing.CheckModel(model), existing.Close())
	}
	if !errors.Is(err, base.ErrNotStore) {
		return err
	}
	tx, err := commit.Create(fs, dir, base.Shape{}, commit.CreateOptions{Model: model})
	if err != nil {
		return err
	}
	err = tx.Explain(tx.Publish(ctx))
	_ = tx.End() // a file that cannot be removed does not undo a commit
	return err
}

// putFirst puts the first document of a store that was created empty. The document fixes the store's
// widths and its kind of id, unless it is refused.
func (w *Writer) putFirst(doc base.Document) (int64, error) {
	shape, m := base.Shape{CLS: len(doc.CLS), BOW: doc.TokenWidth}, &w.tx.Manifest
	if len(doc.BOW) > 0 && doc.TokenWidth == 0 {
		return 0, invalid.Errorf("the store's first document fixes its widths, so that document needs a TokenWidth; NewDocument sets it")
	}
	if err := shape.Validate(); err != nil {
		return 0, fmt.Errorf("the store's first document: %w", err)
	}
	m.Shape, m.Named = shape, doc.Name != ""
	w.encoder = segment.NewEncoder(w.segment, *m)
	id, err := w.put(doc)
	if err != nil {
		m.Shape, m.Named = base.Shape{}, false
	}
	return id, err
}

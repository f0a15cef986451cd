package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// Options adjust Pack and Put. The zero value writes documents as they come.
type Options struct {
	// Order is how Pack lays records out. Put ignores it.
	Order index.Order
	// Encoding is how Pack keeps token vectors. Put ignores it, and uses the store's.
	Encoding index.Encoding
	// Model names the model that made the vectors. Pack records it, and Put refuses
	// a store that does not have it.
	Model string
	// Clusters is the path of one cluster number for each document, as text,
	// JSON or an array. Documents of a cluster are stored side by side.
	Clusters string
	// Keep, if set, chooses the documents to write, by the text of their ids.
	Keep func(id string) bool
	// Replace, if set, makes Put also delete the other documents whose metadata matches, in the same commit.
	Replace *base.Filter
	// Progress, if set, is called on the caller's goroutine as documents are
	// written. The commit follows its last call.
	Progress func(done, total int64)
	// Wait is how long Put waits for another transaction to end, before it gives
	// up with index.ErrLocked.
	Wait time.Duration
	// Warn, if set, is told of each fault that did not stop the commit, and of the source's Warnings.
	Warn func(warning error)
}

// progressStep is the number of documents between calls of Options.Progress.
const progressStep = 256

// Pack makes a new store at dir. If it fails, there is no store.
func Pack(ctx context.Context, dir string, src *Source, opts Options) error {
	return src.write(ctx, opts, func() (*index.Writer, error) {
		return index.Create(dir, src.shape, index.WriteOptions{Named: src.Named(), Order: opts.Order, Encoding: opts.Encoding, Model: opts.Model})
	})
}

// Put adds documents to the store at dir, replacing stored documents of the same ids, in
// one commit. If it fails, the store is as it was.
func Put(ctx context.Context, dir string, src *Source, opts Options) error {
	if !src.HasIDs() {
		return blameInput(fmt.Errorf("the new documents have no ids, and counting from 0 would replace documents of %s; give their ids (--ids or --id-column)", dir))
	}
	return src.write(ctx, opts, func() (*index.Writer, error) {
		return index.BeginWith(ctx, dir, index.BeginOptions{Wait: opts.Wait, Model: opts.Model})
	})
}

func (s *Source) write(ctx context.Context, opts Options, begin func() (*index.Writer, error)) (err error) {
	var clusters iter.Seq2[int64, error]
	if opts.Clusters != "" {
		if clusters, err = openClusters(opts.Clusters, s.length); err != nil {
			return blameInput(err)
		}
	}
	w, err := begin()
	if err != nil {
		return err
	}
	// The original failure matters more than a failure to clean up.
	defer func() { _ = w.Abort() }()
	if err := s.fits(w); err != nil {
		return blameInput(err)
	}
	if err = s.putAll(ctx, w, clusters, opts); err == nil && opts.Replace != nil {
		_, err = w.DeleteWhere(ctx, opts.Replace)
	}
	if err == nil {
		err = w.Commit(ctx)
	}
	for _, warning := range append(s.Warnings(), w.Warnings()...) {
		if opts.Warn != nil {
			opts.Warn(warning)
		}
	}
	if duplicate, ok := errors.AsType[*index.DuplicateError](err); ok {
		return s.idsFrom.explain(s.locate(duplicate, opts.Keep))
	}
	return err
}

func (s *Source) fits(w *index.Writer) error {
	if shape := w.Shape(); shape == (index.Shape{}) {
		return nil // the store was created empty, and takes any widths and ids
	} else if shape != s.shape {
		return fmt.Errorf("the new documents have CLS width %d and BOW width %d; expected %d and %d, as in the store",
			s.shape.CLS, s.shape.BOW, shape.CLS, shape.BOW)
	}
	if s.Named() && !w.Named() {
		return fmt.Errorf("%v: the id is %.40q; expected a plain number, since the store has no names", s.firstName.Place, s.firstName.Text)
	}
	return nil
}

func (s *Source) putAll(ctx context.Context, w *index.Writer, clusters iter.Seq2[int64, error], opts Options) error {
	cluster := pull(clusters)
	defer cluster.stop()
	var done int64
	named := w.Named() || s.Named()
	for doc, err := range s.Documents() {
		number := cluster.next()
		if err := cmp.Or(err, blameInput(cluster.err), ctx.Err()); err != nil {
			return err
		}
		kept := opts.Keep == nil || opts.Keep(doc.Name)
		if !named {
			doc.Name = ""
		}
		if kept && clusters != nil {
			err = w.PutInCluster(doc, number)
		} else if kept {
			err = w.Put(doc)
		}
		if err != nil {
			return err
		}
		if done++; opts.Progress != nil && (done%progressStep == 0 || done == s.length) {
			opts.Progress(done, s.length)
		}
	}
	return nil
}

// duplicateError reports a repeated id by its two places in the files.
type duplicateError struct {
	first, second textio.Field
	cause         *index.DuplicateError
}

func (e *duplicateError) Error() string {
	return fmt.Sprintf("%v: the id %.80q was already at %v; each id may appear once", e.second.Place, e.second.Text, e.first.Place)
}

func (e *duplicateError) Unwrap() error { return e.cause }

// locate finds a repeated id by reading the ids again, so that the places of all ids need not be kept.
func (s *Source) locate(cause *index.DuplicateError, keep func(id string) bool) error {
	ids := pull(s.ids)
	defer ids.stop()
	e := &duplicateError{cause: cause}
	for n := range cause.Second + 1 {
		e.second = ids.next()
		for keep != nil && e.second.Text != "" && !keep(e.second.Text) {
			e.second = ids.next()
		}
		if n == cause.First {
			e.first = e.second
		}
	}
	if ids.err != nil {
		return cause
	}
	return e
}

// Package export writes documents out of a store, as the files that pack reads.
package export

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/owned"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/npy"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// The files of an export. A store without CLS vectors, BOW vectors or metadata has no file for them.
const (
	CLS      = "cls.npy"
	BOW      = "bow.npy"
	Lengths  = "lengths.npy"
	IDs      = "ids.txt"
	Metadata = "metadata.jsonl"
)

const (
	chunkIDs   = 1 << 14
	chunkBytes = 64 << 20
)

// Options adjust Write.
type Options struct {
	Padded   bool // write BOW as [documents, longest, width]
	Force    bool // overwrite files that gdsbench did not write
	Progress func(done, total int64)
	Warn     func(error)
}

var fileNames = []string{CLS, BOW, Lengths, IDs, Metadata}

// Write copies documents into dir, a chunk at a time. The files take their places only once all are complete.
func Write(ctx context.Context, c gds.Collection, keys gds.Keys, dir string, o Options) (err error) {
	if err := o.checkFree(dir, ""); err != nil {
		return err
	}
	x := exporter{Options: o, collection: c, shape: c.Schema().Shape, keys: keys}
	if err := x.readLengths(ctx); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(dir, ".partial")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staging)) }()
	if err := errors.Join(x.writeIDs(filepath.Join(staging, IDs)), x.writeMetadata(ctx, filepath.Join(staging, Metadata))); err != nil {
		return err
	}
	if err = x.createArrays(staging); err == nil {
		err = x.writeVectors(ctx)
	}
	for _, array := range x.arrays {
		err = errors.Join(err, array.Close())
	}
	if err != nil {
		return err
	}
	return o.publish(staging, dir)
}

type exporter struct {
	Options
	collection gds.Collection
	shape      index.Shape
	keys       gds.Keys
	counts     []int32 // of each document's tokens
	longest    int

	cls, bow *npy.Writer[float16.Float16]
	lengths  *npy.Writer[int32]
	arrays   []io.Closer
}

// readLengths also finds any unknown key before a file is written.
func (x *exporter) readLengths(ctx context.Context) error {
	for from := 0; from < x.keys.Len(); from += chunkIDs {
		found, err := x.collection.Get(ctx, &gds.Lookup{Keys: x.keys.Slice(from, min(from+chunkIDs, x.keys.Len())), LengthsOnly: true})
		if err != nil {
			return err
		}
		x.counts, x.longest = append(x.counts, found.Lengths...), max(x.longest, int(slices.Max(found.Lengths)))
	}
	return nil
}

func (x *exporter) writeIDs(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file) // Flush reports any failure
	if textio.NeedsHeader(x.keys.Slice(0, min(x.keys.Len(), 2)).Strings()) {
		fmt.Fprintln(out, "id")
	}
	for i := range x.keys.Len() {
		fmt.Fprintln(out, textio.QuoteID(x.keys.At(i).String()))
	}
	return errors.Join(out.Flush(), file.Close())
}

func (x *exporter) createArrays(dir string) (err error) {
	if x.shape.CLS > 0 {
		x.cls, err = createArray[float16.Float16](x, filepath.Join(dir, CLS), x.shape.CLS)
	}
	if x.shape.BOW == 0 || err != nil {
		return err
	}
	row := []int{x.shape.BOW}
	if x.Padded {
		row = []int{x.longest, x.shape.BOW}
	}
	if x.bow, err = createArray[float16.Float16](x, filepath.Join(dir, BOW), row...); err == nil {
		x.lengths, err = createArray[int32](x, filepath.Join(dir, Lengths))
	}
	return err
}

func createArray[T npy.Element](x *exporter, path string, inner ...int) (*npy.Writer[T], error) {
	w, err := npy.Create[T](path, inner...)
	if err == nil {
		x.arrays = append(x.arrays, w)
	}
	return w, err
}

func (x *exporter) writeVectors(ctx context.Context) error {
	for from, to := 0, 0; from < len(x.counts); from = to {
		for bytes := 0; to < len(x.counts) && to-from < chunkIDs && bytes < chunkBytes; to++ {
			bytes += x.shape.RecordBytes(int(x.counts[to]))
		}
		chunk, err := x.collection.Get(ctx, &gds.Lookup{Keys: x.keys.Slice(from, to)})
		if err == nil {
			err = x.append(chunk)
		}
		if err != nil {
			return err
		}
		x.Progress(int64(to), int64(len(x.counts)))
	}
	return nil
}

func (x *exporter) append(chunk gds.Vectors) error {
	halves := func(m gds.Matrix) []float16.Float16 { return view.As[float16.Float16](m.Values) }
	if x.cls != nil {
		if err := x.cls.Append(chunk.Len(), halves(chunk.CLS)); err != nil {
			return err
		}
	}
	if x.bow == nil {
		return nil
	}
	if !x.Padded {
		return errors.Join(x.bow.Append(chunk.BOW.Rows(), halves(chunk.BOW)), x.lengths.Append(chunk.Len(), chunk.Lengths))
	}
	row := make([]float16.Float16, x.longest*x.shape.BOW)
	for _, doc := range chunk.Items() {
		clear(row[copy(row, halves(doc.BOW)):])
		if err := x.bow.Append(1, row); err != nil {
			return err
		}
	}
	return x.lengths.Append(chunk.Len(), chunk.Lengths)
}

// checkFree fails if the export would replace a user's file. It checks the metadata's file only if the
// export has staged metadata.
func (o Options) checkFree(dir, staging string) error {
	for _, name := range fileNames {
		if _, err := os.Stat(filepath.Join(staging, name)); name == Metadata && (staging == "" || err != nil) {
			continue
		}
		if err := owned.CheckFree(filepath.Join(dir, name)); err != nil && !o.Force {
			return err
		}
	}
	return nil
}

// publish moves the files into place. It removes an earlier export's file if the new export has no such part.
func (o Options) publish(staging, dir string) error {
	if err := o.checkFree(dir, staging); err != nil { // the export may have taken hours
		return err
	}
	for _, name := range fileNames {
		staged, target := filepath.Join(staging, name), filepath.Join(dir, name)
		owned.Mark(staged)
		err := os.Rename(staged, target)
		if errors.Is(err, fs.ErrNotExist) {
			if err = nil; owned.Is(target) {
				err = os.Remove(target)
			} else if owned.CheckFree(target) != nil {
				o.Warn(fmt.Errorf("%s is not part of this export, and was left in place", target))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

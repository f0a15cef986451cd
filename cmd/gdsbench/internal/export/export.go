// Package export writes documents out of a store, as the files that pack reads.
package export

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/owned"
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/npy"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// The files of an export. A store without CLS or BOW vectors has no file for them.
const (
	CLS     = "cls.npy"
	BOW     = "bow.npy"
	Lengths = "lengths.npy"
	IDs     = "ids.txt"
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

var fileNames = []string{CLS, BOW, Lengths, IDs}

// Write reads documents through the engine, a chunk at a time, into dir. The files take their places
// only once all are complete.
func Write(ctx context.Context, engine *gds.Engine, ids []int64, dir string, o Options) (err error) {
	if err := o.checkFree(dir); err != nil {
		return err
	}
	padded := o.Padded
	x := exporter{engine: engine, info: engine.Info(), pool: engine.Device().NewPool(2 * chunkBytes)}
	var lengths []int32
	for chunk := range slices.Chunk(ids, chunkIDs) {
		more, err := engine.Lengths(chunk)
		if err != nil {
			return err
		}
		if lengths = append(lengths, more...); padded {
			x.padTo = max(x.padTo, int(slices.Max(more)))
		}
	}
	first, err := engine.Names(ids[:min(len(ids), 2)])
	if err != nil {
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
	if err = x.create(staging, padded); err == nil && textio.NeedsHeader(first) {
		fmt.Fprintln(x.names, "id")
	}
	for done := 0; done < len(ids) && err == nil; {
		n, bytes := 0, 0
		for ; done+n < len(ids) && n < chunkIDs && bytes < chunkBytes; n++ {
			bytes += x.info.Store.Shape.RecordBytes(max(int(lengths[done+n]), x.padTo))
		}
		err = x.write(ctx, ids[done:done+n], int64(bytes), padded)
		done += n
		o.Progress(int64(done), int64(len(ids)))
	}
	for _, closer := range slices.Backward(x.closers) {
		err = errors.Join(err, closer())
	}
	if err != nil {
		return err
	}
	return o.publish(staging, dir)
}

type exporter struct {
	engine *gds.Engine
	info   gds.Info
	pool   *device.Pool
	padTo  int

	cls, bow *npy.Writer[float16.Float16]
	lengths  *npy.Writer[int32]
	names    *bufio.Writer
	closers  []func() error
	values   []float16.Float16
}

func (x *exporter) create(dir string, padded bool) (err error) {
	shape := x.info.Store.Shape
	if shape.CLS > 0 {
		if x.cls, err = createArray[float16.Float16](x, filepath.Join(dir, CLS), shape.CLS); err != nil {
			return err
		}
	}
	if inner := []int{x.padTo, shape.BOW}; shape.BOW > 0 {
		if !padded {
			inner = inner[1:]
		}
		if x.bow, err = createArray[float16.Float16](x, filepath.Join(dir, BOW), inner...); err != nil {
			return err
		}
		if x.lengths, err = createArray[int32](x, filepath.Join(dir, Lengths)); err != nil {
			return err
		}
	}
	file, err := os.Create(filepath.Join(dir, IDs))
	if err != nil {
		return err
	}
	x.names = bufio.NewWriter(file)
	x.closers = append(x.closers, file.Close, x.names.Flush)
	return nil
}

func createArray[T npy.Element](x *exporter, path string, inner ...int) (*npy.Writer[T], error) {
	w, err := npy.Create[T](path, inner...)
	if err == nil {
		x.closers = append(x.closers, w.Close)
	}
	return w, err
}

func (x *exporter) write(ctx context.Context, ids []int64, bytes int64, padded bool) (err error) {
	whole, err := x.pool.Alloc(bytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, whole.Free()) }()
	shape, m := x.info.Store.Shape, gds.Matrices{PadTo: x.padTo}
	clsBytes := int64(len(ids) * shape.RecordBytes(0))
	m.CLS, _ = whole.Slice(0, clsBytes) // bytes includes them
	m.BOW, _ = whole.Slice(clsBytes, bytes-clsBytes)
	if err := x.engine.ReadInto(ctx, ids, &m); err != nil {
		return err
	}
	if x.cls != nil {
		err = x.append(x.cls, len(ids), m.CLS)
	}
	if rows := len(ids); x.bow != nil {
		if !padded {
			rows = int(m.BOW.Size()) / 2 / shape.BOW
		}
		err = errors.Join(err, x.append(x.bow, rows, m.BOW), x.lengths.Append(len(ids), m.Lengths))
	}
	names, namesErr := x.engine.Names(ids)
	for _, name := range names {
		fmt.Fprintln(x.names, textio.QuoteID(name)) // Flush reports a failure
	}
	return errors.Join(err, namesErr)
}

func (x *exporter) append(w *npy.Writer[float16.Float16], rows int, matrix device.Buffer) error {
	n := int(matrix.Size() / 2)
	x.values = slices.Grow(x.values[:0], n)[:n]
	if err := matrix.Download(view.Bytes(x.values)); err != nil {
		return err
	}
	return w.Append(rows, x.values)
}

func (o Options) checkFree(dir string) error {
	for _, name := range fileNames {
		if err := owned.CheckFree(filepath.Join(dir, name)); err != nil && !o.Force {
			return err
		}
	}
	return nil
}

// publish moves the files into place. It removes an earlier export's file if the new export has no such part.
func (o Options) publish(staging, dir string) error {
	if err := o.checkFree(dir); err != nil { // the export may have taken hours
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

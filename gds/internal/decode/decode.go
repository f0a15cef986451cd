// Package decode turns encoded tokens into rows of an fp16 matrix, on either device.
package decode

import (
	_ "embed"
	"errors"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/kernel"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

//go:embed decode.ptx
var ptx string

const (
	threads   = 256 // THREADS in decode.cu
	tableRows = 4096
	maxCodes  = 256
)

// Record is one document's tokens. It is the Record struct of decode.cu.
type Record struct {
	Offset int64 // where its codes start in the source
	Row    int64 // its first row in the matrix
	Tokens int64
}

// Decoder serves one goroutine at a time.
type Decoder struct {
	dev     *device.Device
	codec   *codec.Codec
	scratch codec.Scratch
	gpu     *kernel.Runner[Record]
	tables  device.Buffer
}

// New returns a decoder for a codec that is not fp16.
func New(dev *device.Device, c *codec.Codec) (_ *Decoder, err error) {
	d := &Decoder{dev: dev, codec: c}
	if !dev.IsGPU() {
		return d, nil
	}
	if d.gpu, err = kernel.New[Record](dev, ptx, "decode", threads, tableRows); err != nil {
		return nil, err
	}
	levels := make([]float32, maxCodes)
	for code, level := range c.Levels {
		levels[code] = float32(level)
	}
	tables := view.Bytes(slices.Concat(levels, c.Centre, c.Rotation.Factors))
	if d.tables, err = dev.Alloc(int64(len(tables))); err == nil {
		err = d.tables.Upload(tables)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Decode decodes records, which the caller has checked against the buffers. Unless padTo is 0, each record
// gets padTo rows, and the rows beyond its tokens are zeroed.
func (d *Decoder) Decode(source, matrix device.Buffer, records []Record, padTo int) error {
	if err := errors.Join(d.dev.Check(source), d.dev.Check(matrix)); err != nil {
		return err
	}
	c := d.codec
	if d.gpu == nil {
		d.decodeOnHost(source.Bytes(), matrix.Bytes(), records, int64(padTo))
		return nil
	}
	table, err := d.gpu.Table()
	if err != nil {
		return err
	}
	for part := range slices.Chunk(records, len(table)) {
		err := d.gpu.Run(copy(table, part), kernel.Address(source), kernel.Address(matrix), kernel.Address(d.tables),
			uint64(c.Bits), uint64(c.Width), uint64(c.CodeBytes), uint64(math.Float32bits(c.Unit)), uint64(padTo))
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *Decoder) decodeOnHost(source, matrix []byte, records []Record, padTo int64) {
	rowBytes, tokenBytes := int64(d.codec.Width)*half.Bytes, int64(d.codec.TokenBytes())
	for _, r := range records {
		rows := matrix[r.Row*rowBytes:][:max(r.Tokens, padTo)*rowBytes]
		filled := r.Tokens * rowBytes
		d.codec.Decode(view.As[float16.Float16](rows[:filled]), source[r.Offset:][:r.Tokens*tokenBytes], &d.scratch)
		clear(rows[filled:])
	}
}

// Close frees the decoder's GPU resources. A nil Decoder has none.
func (d *Decoder) Close() error {
	if d == nil {
		return nil
	}
	return errors.Join(d.gpu.Close(), d.tables.Free())
}

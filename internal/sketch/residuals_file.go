package sketch

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
)

// Residuals is a segment's file of residuals, in memory that it does not own. It has a block for each block
// of the segment's [File]. A block has every document's residuals, end to end, and then the heads that a
// ragged section has. The heads come last so that the residuals, which are large, can be written as they come.
type Residuals struct {
	Blocks []ResidualBlock
}

// ResidualBlock is the residuals of the documents in a [Block].
type ResidualBlock struct {
	rows    ragged
	first   int
	damaged func(format string, args ...any) error
}

// ParseResiduals finds the blocks of a file, from its end back. Errors about its contents, now and later,
// are made by damaged.
func ParseResiduals(data []byte, salt uint32, sketch *File, damaged func(format string, args ...any) error) (*Residuals, error) {
	r := &Residuals{make([]ResidualBlock, len(sketch.Blocks))}
	wrong := func() error { return damaged("it is cut short, or its blocks do not add up") }
	for i, block := range slices.Backward(sketch.Blocks) {
		heads := len(data) - block.Documents()*rowHeadBytes
		if heads < 0 {
			return nil, wrong()
		}
		start := heads - int(binary.LittleEndian.Uint32(data[len(data)-rowHeadBytes:]))
		if start < 0 {
			return nil, wrong()
		}
		r.Blocks[i] = ResidualBlock{ragged{data[heads:], data[start:heads], sectionSalt(salt, i, 0)}, block.First, damaged}
		data = data[:start]
	}
	if len(data) > 0 {
		return nil, wrong()
	}
	return r, nil
}

// Of returns the row that has a document's residuals.
func (b *ResidualBlock) Of(doc int) Row { return Row{&b.rows, doc} }

// row returns a document's residuals.
func (b *ResidualBlock) row(doc int) ([]byte, error) {
	row, ok := b.rows.row(doc)
	if !ok {
		return nil, b.damaged("checksum mismatch in the residuals of the document at position %d", b.first+doc)
	}
	return row, nil
}

// Verify checks every byte of the block.
func (b *ResidualBlock) Verify() (err error) {
	for doc := 0; doc < b.rows.rows() && err == nil; doc++ {
		_, err = b.row(doc)
	}
	return err
}

// Bytes is the size of all the block's residuals, without their heads.
func (b *ResidualBlock) Bytes() int { return len(b.rows.data) }

// Copy appends the residuals of the documents from number len(ends) on to out, until out has at least size bytes or the
// block ends. It appends where each document ends in the block to ends. It checks the copy and not the file,
// which may change meanwhile.
func (b *ResidualBlock) Copy(out []byte, ends []uint32, size int) ([]byte, []uint32, error) {
	for doc := len(ends); doc < b.rows.rows() && len(out) < size; doc++ {
		row, end, sum := b.rows.uncheckedRow(doc)
		out, ends = append(out, row...), append(ends, end)
		if b.rows.checksum(doc, out[len(out)-len(row):]) != sum {
			return nil, nil, b.damaged("checksum mismatch in the residuals of the document at position %d", b.first+doc)
		}
	}
	return out, ends, nil
}

// residualWriter writes a file of residuals.
type residualWriter struct {
	out    io.Writer
	salt   uint32
	blocks int
	heads  bytes.Buffer
	bytes  int // of the block so far
}

func (w *residualWriter) add(residuals []byte) error {
	rows := ragged{salt: sectionSalt(w.salt, w.blocks, 0)}
	w.bytes += len(residuals)
	w.heads.Write(appendHead(w.heads.AvailableBuffer(), w.bytes, rows.checksum(w.heads.Len()/rowHeadBytes, residuals)))
	_, err := w.out.Write(residuals)
	return err
}

func (w *residualWriter) endBlock() error {
	w.blocks, w.bytes = w.blocks+1, 0
	_, err := w.heads.WriteTo(w.out)
	return err
}

package tensor

import (
	"fmt"
	"io"
)

const (
	// transposeBlock trades memory for fewer, longer reads.
	transposeBlock = 32 << 20
	maxFortranRow  = 64 << 20
	// tileColumns are moved together, so that writes to a row share cache lines.
	tileColumns = 32
)

// transposer reads a Fortran-order array in C order, a block of rows at a time.
// The file holds one run of all rows for each column, where a column is a
// position within a row.
type transposer struct {
	file      io.ReaderAt
	shape     []int64
	size      int // of an element
	columns   int
	blockRows int64
	nextRow   int64
	block     []byte
	tile      []byte
	unread    []byte
}

func newTransposer(file io.ReaderAt, a *Array, blockBytes int64) (io.Reader, error) {
	rowBytes := a.size / a.Shape[0]
	if rowBytes > maxFortranRow {
		return nil, fmt.Errorf("a row of shape %v is larger than %d MiB", a.Shape[1:], maxFortranRow>>20)
	}
	t := &transposer{file: file, shape: a.Shape, size: a.Type.Size, columns: int(rowBytes) / a.Type.Size}
	t.blockRows = min(max(blockBytes/rowBytes, 1), a.Shape[0])
	t.block = make([]byte, t.blockRows*rowBytes)
	t.tile = make([]byte, int(t.blockRows)*t.size*min(tileColumns, t.columns))
	return t, nil
}

func (t *transposer) Read(p []byte) (int, error) {
	if len(t.unread) == 0 {
		if err := t.fill(); err != nil {
			return 0, err
		}
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

func (t *transposer) fill() error {
	rows := int(min(t.blockRows, t.shape[0]-t.nextRow))
	if rows == 0 {
		return io.EOF
	}
	run := rows * t.size
	for first := 0; first < t.columns; first += tileColumns {
		width := min(tileColumns, t.columns-first)
		for c := range width {
			offset := (t.position(first+c)*t.shape[0] + t.nextRow) * int64(t.size)
			if _, err := t.file.ReadAt(t.tile[c*run:][:run], offset); err != nil {
				return err
			}
		}
		for row := range rows {
			to := t.block[(row*t.columns+first)*t.size:]
			for c := range width {
				copy(to[c*t.size:][:t.size], t.tile[c*run+row*t.size:])
			}
		}
	}
	t.nextRow += int64(rows)
	t.unread = t.block[:run*t.columns]
	return nil
}

// position maps a column's number in C order to its number in Fortran order.
func (t *transposer) position(column int) int64 {
	var position int64
	rest := int64(column)
	for axis := len(t.shape) - 1; axis > 0; axis-- {
		position = position*t.shape[axis] + rest%t.shape[axis]
		rest /= t.shape[axis]
	}
	return position
}

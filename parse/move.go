package parse

import (
	_ "embed"

	"github.com/gdsembed/gdsembed/internal/kernel"
)

//go:embed move.ptx
var movePTX string

const (
	moveThreads = 512 // THREADS in move.cu
	moveRows    = 1 << 16
	// launchRows is the number of moves in one launch. It is small so that the GPU works while the rest
	// are being listed.
	launchRows = 1 << 12
	// moveBytes is about the most that one block moves, so that long matrices spread over the GPU.
	moveBytes = 128 << 10
	zeros     = -1
)

// move copies rows to dense rows. It is the Move struct of move.cu.
type move struct {
	to, from int64 // byte offsets; from may be zeros
	rows     int64
}

// mover does the moves of one call: at once on the host, as they are listed on a GPU.
// After an error it does nothing more, and finish returns that error.
type mover struct {
	to, from         stack
	gpu              *kernel.Runner[move]
	table            []move
	launched, queued int // rows of the table
	err              error
}

func (r *Reshaper) newMover(to, from stack) *mover {
	m := &mover{to: to, from: from, gpu: r.gpu}
	if m.gpu != nil {
		m.table, m.err = m.gpu.Table()
	}
	return m
}

func (m *mover) zeroRows(to, rows int64) { m.copyRows(to, zeros, rows) }

func (m *mover) copyRows(to, from, rows int64) {
	rowBytes := m.to.rowBytes()
	if rows == 0 || rowBytes == 0 {
		return
	}
	if m.gpu == nil {
		m.onHost(move{to, from, rows})
		return
	}
	for rows > 0 && m.err == nil {
		part := rows
		if rows*rowBytes > moveBytes {
			part = max(moveBytes/rowBytes, 1)
		}
		mv := &m.table[m.queued]
		mv.to, mv.from, mv.rows = to, from, part
		if m.queued++; m.queued == len(m.table) {
			m.err = m.finish()
		} else if m.queued%launchRows == 0 {
			m.err = m.launch()
		}
		if from != zeros {
			from += part * m.from.rowStride
		}
		to, rows = to+part*rowBytes, rows-part
	}
}

func (m *mover) finish() error {
	if m.err != nil || m.queued == 0 {
		return m.err
	}
	if err := m.launch(); err != nil {
		return err
	}
	m.launched, m.queued = 0, 0
	return m.gpu.Stream.Wait()
}

// launch starts the new moves, in the widest unit that all addresses and strides allow.
func (m *mover) launch() error {
	unit, stride := m.from.elemSize, m.from.stride
	if stride == unit {
		all := 16 | int64(m.to.data.Ptr()|m.from.data.Ptr()) | m.to.rowBytes() | m.to.matrixStride | m.from.matrixStride | m.from.rowStride
		unit = all & -all
		stride = unit
	}
	first := m.launched
	m.launched = m.queued
	return m.gpu.Start(first, m.queued, kernel.Address(m.to.data), kernel.Address(m.from.data),
		uint64(unit), uint64(m.to.rowBytes()/unit), uint64(m.from.rowStride), uint64(stride))
}

// onHost is the twin of move.cu.
func (m *mover) onHost(mv move) {
	rowBytes, size := m.to.rowBytes(), m.from.elemSize
	to, from := m.to.data.Bytes()[mv.to:][:mv.rows*rowBytes], m.from.data.Bytes()
	if mv.from == zeros {
		clear(to)
		return
	}
	for row := range mv.rows {
		dst, src := to[row*rowBytes:][:rowBytes], from[mv.from+row*m.from.rowStride:]
		if m.from.stride == size {
			copy(dst, src)
			continue
		}
		for i := range m.from.width {
			copy(dst[i*size:][:size], src[i*m.from.stride:])
		}
	}
}

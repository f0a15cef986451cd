package parse

import (
	_ "embed"
	"errors"
	"sync"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/kernel"
	"github.com/gdsembed/gdsembed/internal/view"
)

//go:embed split.ptx
var splitPTX string

const (
	splitThreads = 128 // THREADS in split.cu
	splitRows    = 4096
)

type gpuSplitter struct {
	run    *kernel.Runner[Record]
	tables device.Buffer
}

func newGPUSplitter(dev *device.Device) (*gpuSplitter, error) {
	run, err := kernel.New[Record](dev, splitPTX, "split", splitThreads, splitRows)
	if err != nil {
		return nil, err
	}
	g := &gpuSplitter{run: run}
	tables := view.Bytes(checksumTables())
	if g.tables, err = dev.Alloc(int64(len(tables))); err == nil {
		err = g.tables.Upload(tables)
	}
	if err != nil {
		return nil, errors.Join(err, g.close())
	}
	return g, nil
}

func (g *gpuSplitter) split(job *Job, clsBytes, rowBytes int64) error {
	table, err := g.run.Table()
	if err != nil {
		return err
	}
	var tables uint64
	if job.Verify {
		tables = kernel.Address(g.tables)
	}
	for first := 0; first < len(job.Records); first += len(table) {
		rows := table[:copy(table, job.Records[first:])]
		for i := range rows {
			rows[i].Checksum = ^rows[i].Checksum // made wrong, so that a kernel which never ran cannot pass
		}
		if err := g.run.Run(len(rows), kernel.Address(job.Source), kernel.Address(job.CLS), kernel.Address(job.BOW),
			kernel.Address(job.Copy), tables, uint64(clsBytes), uint64(rowBytes), uint64(job.PadTo)); err != nil {
			return err
		}
		for i := range rows {
			if want := job.Records[first+i].Checksum; job.Verify && rows[i].Checksum != want {
				return &ChecksumError{Record: first + i, Got: rows[i].Checksum, Want: want}
			}
		}
	}
	return nil
}

func (g *gpuSplitter) close() error { return errors.Join(g.run.Close(), g.tables.Free()) }

// checksumTables is the Tables struct of split.cu.
var checksumTables = sync.OnceValue(func() []uint32 {
	afterZeros := func(state uint32, n int) uint32 {
		for range n {
			state = castagnoli[byte(state)] ^ state>>8
		}
		return state
	}
	var tables []uint32
	for position := range recordAlignment {
		for value := range uint32(256) {
			tables = append(tables, afterZeros(value, recordAlignment-position))
		}
	}
	for position := range 4 {
		for value := range uint32(256) {
			tables = append(tables, afterZeros(value<<(8*position), recordAlignment*splitThreads))
		}
	}
	const one = 1 << 31 // the polynomial 1, bit-reversed
	for chunks := range splitThreads {
		tables = append(tables, afterZeros(one, recordAlignment*chunks))
	}
	return tables
})

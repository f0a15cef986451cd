package gpusketch

import (
	"errors"
	"sync"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/kernel"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/view"
)

// tokenThreads is how many threads look for one token's centroid.
const tokenThreads = 32

type matcher struct {
	GPU
	nearest  device.Kernel
	codebook device.Buffer

	// One batch fills the GPU, so they take turns. That also leaves gaps for the kernels of searches.
	streamMu sync.Mutex
	stream   *device.Stream
}

// NewMatcher puts a codebook that has centroids on the GPU, until the matcher's Close.
func (g GPU) NewMatcher(book *sketch.Codebook) (_ sketch.Matcher, err error) {
	m := &matcher{GPU: g}
	if m.nearest, err = g.Device.Load(nearestPTX, "nearest"); err != nil {
		return nil, err
	}
	if m.stream, err = g.Device.NewStream(); err != nil {
		return nil, err
	}
	if m.codebook, err = g.uploadCodebook(book); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// Match implements [sketch.Matcher].
func (m *matcher) Match(tokens sketch.Rows, into []sketch.Match) (err error) {
	if len(into) == 0 {
		return nil
	}
	var values, terms, matches device.Buffer
	defer func() { err = errors.Join(err, values.Free(), terms.Free(), matches.Free()) }()
	if values, err = m.upload(view.Bytes(tokens.Values)); err != nil {
		return err
	}
	if terms, err = m.upload(view.Bytes(tokens.Terms)); err != nil {
		return err
	}
	if matches, err = m.Alloc(int64(sizeOf(into))); err != nil {
		return err
	}
	m.streamMu.Lock()
	err = m.stream.Launch(m.nearest, blocksFor(tokenThreads*len(into)), threads,
		kernel.Address(m.codebook), kernel.Address(values), kernel.Address(terms), uint64(len(into)), kernel.Address(matches))
	err = errors.Join(err, m.stream.Wait())
	m.streamMu.Unlock()
	if err != nil {
		return err
	}
	return matches.Download(view.Bytes(into))
}

// Close implements [sketch.Matcher].
func (m *matcher) Close() error { return errors.Join(m.stream.Close(), m.codebook.Free()) }

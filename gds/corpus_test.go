package gds

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/codec"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/view"
	"golang.org/x/sys/unix"
)

var (
	transports = []string{"uring", "pread", "cufile"}
	usual      = index.Shape{CLS: 128, BOW: 32}
	tiny       = index.Shape{CLS: 8, BOW: 8}
)

// corpus is a store, and the plain map that it must agree with.
type corpus struct {
	dir   string
	shape index.Shape
	docs  map[int64]index.Document // as they read back
	codec *codec.Codec
}

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 9)) }

func randomDoc(r *rand.Rand, shape index.Shape, id int64, tokens int) index.Document {
	return index.Document{ID: id, CLS: dt.RandomHalves(r, shape.CLS), BOW: dt.RandomHalves(r, tokens*shape.BOW)}
}

// newCorpus stores documents 0 to n-1, with 0 to longest tokens. Every 50th has none.
func newCorpus(tb testing.TB, shape index.Shape, n, longest int) *corpus {
	return newEncodedCorpus(tb, index.EncodingFP16, shape, n, longest)
}

func newEncodedCorpus(tb testing.TB, encoding index.Encoding, shape index.Shape, n, longest int) *corpus {
	r := seeded(uint64(n))
	docs := make([]index.Document, n)
	for id := range docs {
		docs[id] = randomDoc(r, shape, int64(id), min(id%50, 1)*r.IntN(longest+1))
	}
	return storeDocs(tb, shape, docs, index.WriteOptions{Encoding: encoding})
}

func storeDocs(tb testing.TB, shape index.Shape, docs []index.Document, options index.WriteOptions) *corpus {
	c := &corpus{dir: filepath.Join(tb.TempDir(), "store"), shape: shape, docs: map[int64]index.Document{}}
	w, err := index.Create(c.dir, shape, options)
	dt.Check(tb, err)
	for _, doc := range docs {
		dt.Check(tb, w.Put(doc))
	}
	dt.Check(tb, w.Commit(tb.Context()))
	c.record(tb, docs)
	return c
}

// record makes docs part of what the store, as it now is, must hold.
func (c *corpus) record(tb testing.TB, docs []index.Document) {
	store, err := index.Open(c.dir)
	dt.Check(tb, err)
	c.codec = store.Codec()
	dt.Check(tb, store.Close())
	for _, doc := range docs {
		c.expect(doc)
	}
}

// expect makes a document, after one rounding to the store's encoding, part of what it must hold.
func (c *corpus) expect(doc index.Document) index.Document {
	decoded, stored := doc, make([]byte, len(doc.BOW)/max(c.shape.BOW, 1)*c.codec.TokenBytes())
	decoded.BOW = slices.Clone(doc.BOW)
	c.codec.Encode(stored, doc.BOW, new(codec.Scratch))
	c.codec.Decode(decoded.BOW, stored, new(codec.Scratch))
	c.docs[doc.ID] = decoded
	return doc
}

var encodings = []index.Encoding{index.EncodingFP16, index.EncodingInt8, index.Encoding4Bit, index.Encoding2Bit, index.Encoding1Bit}

// eachEncoding runs test on every device and transport in fp16. The other encodings take turns
// with the transports, to which they are all just bytes.
func eachEncoding(t *testing.T, test func(t *testing.T, encoding index.Encoding, options Options)) {
	eachSetup(t, func(t *testing.T, options Options) {
		for i, encoding := range encodings {
			if i == 0 || transports[i%len(transports)] == options.IO {
				t.Run(string(encoding), func(t *testing.T) { test(t, encoding, options) })
			}
		}
	})
}

func (c *corpus) clone() *corpus { return &corpus{c.dir, c.shape, maps.Clone(c.docs), c.codec} }

// ready prepares a transport for a test, and picks the GPU where the build has one.
func ready(tb testing.TB, options Options) Options {
	if options.IO == "cufile" {
		provideCuFile(tb)
	}
	options.Device, options.ArenaBytes = cmp.Or(options.Device, dt.Last()), cmp.Or(options.ArenaBytes, 8<<20)
	return options
}

func (c *corpus) open(tb testing.TB, options Options) *Engine {
	tb.Helper()
	e, err := Open(c.dir, ready(tb, options))
	return closeLater(tb, e, err)
}

func closeLater(tb testing.TB, e *Engine, err error) *Engine {
	tb.Helper()
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) {
		tb.Skipf("this machine refuses the transport: %v", err)
	}
	dt.Check(tb, err)
	tb.Cleanup(func() { dt.Check(tb, e.Close()) })
	return e
}

// eachSetup runs test on every device and transport.
func eachSetup(t *testing.T, test func(t *testing.T, options Options)) {
	for _, device := range dt.Specs {
		for _, io := range transports {
			t.Run(device+"/"+io, func(t *testing.T) { test(t, Options{Device: device, IO: io}) })
		}
	}
}

func eachDevice(t *testing.T, test func(t *testing.T, options Options)) {
	for _, device := range dt.Specs {
		t.Run(device, func(t *testing.T) { test(t, Options{Device: device}) })
	}
}

func randomIDs(r *rand.Rand, n, below int) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = r.Int64N(int64(below))
	}
	return ids
}

func span(from, to int64) (ids []int64) {
	for id := from; id < to; id++ {
		ids = append(ids, id)
	}
	return ids
}

func (c *corpus) tokens(id int64) int { return len(c.docs[id].BOW) / max(c.shape.BOW, 1) }

// matrices returns the bytes and lengths that reading ids must give.
func (c *corpus) matrices(ids []int64, padTo int) (cls, bow []byte, lengths []int32) {
	for _, id := range ids {
		cls = append(cls, view.Bytes(c.docs[id].CLS)...)
		bow = append(append(bow, view.Bytes(c.docs[id].BOW)...), make([]byte, 2*c.shape.BOW*max(padTo-c.tokens(id), 0))...)
		lengths = append(lengths, int32(c.tokens(id)))
	}
	return cls, bow, lengths
}

// compare says how m differs from the documents. Other goroutines than the test's may call it.
func (c *corpus) compare(m *Matrices, ids []int64) error {
	cls, bow, lengths := c.matrices(ids, m.PadTo)
	gotCLS, gotBOW := make([]byte, m.CLS.Size()), make([]byte, m.BOW.Size())
	if err := errors.Join(m.CLS.Download(gotCLS), m.BOW.Download(gotBOW)); err != nil {
		return err
	}
	if !slices.Equal(m.Lengths, lengths) || string(gotCLS) != string(cls) || string(gotBOW) != string(bow) {
		return fmt.Errorf("%w in %d documents", errWrong, len(ids))
	}
	return nil
}

var errWrong = errors.New("WRONG RESULT")

// checked takes the results of a read, and compares and releases the batch.
func (c *corpus) checked(ids []int64) func(*Batch, error) error {
	return func(b *Batch, err error) error {
		if err != nil {
			return err
		}
		if !slices.Equal(b.IDs, ids) {
			return fmt.Errorf("%w: ids %v", errWrong, b.IDs)
		}
		return errors.Join(c.compare(&b.Matrices, ids), b.Release())
	}
}

func (c *corpus) mustRead(tb testing.TB, e *Engine, ids []int64) {
	tb.Helper()
	dt.Check(tb, c.checked(ids)(e.Read(tb.Context(), ids)))
}

func randomQuery(r *rand.Rand, shape index.Shape, tokens int) (q Query) {
	floats := func(n int) (values []float32) {
		for _, value := range dt.RandomHalves(r, n) {
			values = append(values, value.Float32())
		}
		return values
	}
	for range min(tokens, tokens*shape.BOW) { // none for a store without tokens
		q.BOW = append(q.BOW, floats(shape.BOW))
	}
	q.CLS = floats(shape.CLS)
	return q
}

// score is the definition of a score, in float64.
func (c *corpus) score(q Query, id int64, weight float64) float64 {
	var dot, sum float64
	for i, value := range c.docs[id].CLS {
		dot += float64(q.CLS[i]) * float64(value.Float32())
	}
	for _, token := range q.BOW {
		best := math.Inf(-1)
		for other := range slices.Chunk(c.docs[id].BOW, max(c.shape.BOW, 1)) {
			similarity := 0.0
			for i, value := range other {
				similarity += float64(token[i]) * float64(value.Float32())
			}
			best = max(best, similarity)
		}
		if c.tokens(id) > 0 {
			sum += best
		}
	}
	if c.shape.CLS == 0 || c.shape.BOW == 0 {
		return dot + sum
	}
	return weight*dot + (1-weight)*sum
}

// tolerance allows for the rounding of decoded values, which grows with the lengths of these vectors.
func (c *corpus) tolerance(q Query) float64 {
	if c.codec != nil && c.codec.Lossy() {
		return 1e-3 * math.Sqrt(float64(1+len(q.BOW)*c.shape.BOW/8))
	}
	return 1e-3
}

// compareHits says how hits differ from a full ranking of ids.
func (c *corpus) compareHits(hits []Hit, q Query, ids []int64, weight float64) error {
	left := map[int64]bool{}
	for _, id := range ids {
		left[id] = true
	}
	for i, hit := range hits {
		want := c.score(q, hit.ID, weight)
		if !left[hit.ID] || !hit.Scored || !(math.Abs(float64(hit.Score)-want) <= c.tolerance(q)*max(1, math.Abs(want))) || i > 0 && hit.Score > hits[i-1].Score {
			return fmt.Errorf("%w: hit %d is %+v, want a score of %v", errWrong, i, hit, want)
		}
		delete(left, hit.ID)
	}
	if len(left) > 0 {
		return fmt.Errorf("%w: %d candidates are not among the hits", errWrong, len(left))
	}
	return nil
}

func (c *corpus) rerank(tb testing.TB, e *Engine, q Query, ids []int64) error {
	hits, err := e.Rerank(tb.Context(), q, ids, RerankOptions{})
	if err != nil {
		return err
	}
	return c.compareHits(hits, q, ids, 0.5)
}

// locate returns where a document's record lies.
func (c *corpus) locate(tb testing.TB, id int64) (path string, offset int64) {
	store, err := index.Open(c.dir)
	dt.Check(tb, err)
	defer store.Close()
	at := make([]index.Location, 1)
	dt.Check(tb, store.Locate([]int64{id}, at))
	return store.Segments()[at[0].Segment].Path, at[0].Offset
}

func flipBit(tb testing.TB, path string, offset int64) {
	data, err := os.ReadFile(path)
	dt.Check(tb, err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	dt.Check(tb, err)
	_, err = file.WriteAt([]byte{data[offset] ^ 4}, offset)
	dt.Check(tb, errors.Join(err, file.Close()))
}

func wantDocumentError(tb testing.TB, err error, id int64, cause error) {
	tb.Helper()
	if failure, ok := errors.AsType[*DocumentError](err); !ok || failure.ID != id || !errors.Is(err, cause) {
		tb.Fatalf("got %v, want document %d and %v", err, id, cause)
	}
}

func openDescriptors(tb testing.TB) int {
	entries, err := os.ReadDir("/proc/self/fd")
	dt.Check(tb, err)
	return len(entries)
}

// sized returns the size of a test: short for "make test", and full for "make test-long".
func sized[T any](short, full T) T {
	if testing.Short() {
		return short
	}
	return full
}

package importer

import (
	"errors"
	"fmt"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/seq"
)

// Arrays says where the parts of a source are. Each is a file, a folder of
// numbered shards or a pattern with *, followed by :NAME to choose an array of
// a .npz or safetensors file. Any may be empty, but not both CLS and BOW.
//
// Where Lengths, IDs or Mask is empty, the importer looks for that part among the arrays and files that
// were saved with the vectors. Giving [None] for a part stops that search.
type Arrays struct {
	// CLS has shape [documents, width].
	CLS string
	// BOW is packed, [tokens, width], or padded, [documents, longest, width].
	// It may also have a matrix for each document: under the keys of one file, or in the
	// files of a folder. The keys or the files' names are then the ids.
	BOW string
	// Lengths has each document's count of tokens, as JSON, text or an array.
	// Without it, N.json or doclens.N.json beside each BOW shard is read. Padded
	// BOW needs neither: all-zero vectors at either end are then its padding.
	Lengths string
	// IDs has each document's id, as JSON, text or an array. If there are none, ids
	// count from 0.
	IDs string
	// Mask is [documents, longest], with 1 for each token of a padded BOW and 0 for its padding.
	Mask string
}

// OpenArrays opens .npy, .npz or safetensors files. It reads all headers,
// lengths and ids, and checks that their counts agree.
func OpenArrays(paths Arrays) (_ *Source, err error) {
	defer func() { err = blameInput(err) }()
	if keys := documentKeys(paths); keys != nil {
		return openKeyed(paths, keys)
	}
	cls, err := openMatrices(paths.CLS, clsRole, 2, "CLS as [documents width]")
	if err != nil {
		return nil, err
	}
	bow, err := openFilePerDocument(paths)
	if err == nil && bow.shards == nil {
		bow, err = openMatrices(paths.BOW, bowRole, 3, "BOW as [tokens width] or [documents longest width]")
	}
	if err != nil {
		return nil, err
	}
	if cls.width == 0 && bow.width == 0 {
		return nil, errors.New("there are no vectors to import: give CLS, BOW or both")
	}
	s := &Source{shape: index.Shape{CLS: cls.width, BOW: bow.width}, length: cls.rows}
	if err := s.shape.Validate(); err != nil {
		return nil, err
	}
	counted := cls
	if cls.width > 0 {
		s.cls = cls.vectors()
	}
	t, err := s.openTokens(paths, cls, bow)
	if err != nil {
		return nil, err
	}
	if bow.width > 0 {
		if cls.width > 0 && t.documents != cls.rows {
			return nil, errCounts(cls, t)
		}
		s.bow, s.length, counted = t.vectors(), t.documents, bow
	}
	ids, err := locate(paths.IDs, idsRole, func() (location, error) { return counted.findIDs(s.length) })
	if bow.perFile && paths.IDs == "" && (ids.files == nil || ids.name == "" && !bow.isNumbered()) {
		if !bow.isNumbered() {
			s.disorder = fmt.Errorf("the files of %s are not numbered", bow.path)
		}
		_, err = s.setIDs(bow.fileNames())
		return s, err
	}
	if err != nil {
		return nil, err
	}
	return s, s.openIDs(ids, counted.path)
}

// errCounts reports that CLS and BOW differ in their number of documents. If their shards pair up, it names
// the first pair that differs.
func errCounts(cls matrices, t *tokens) error {
	if len(cls.shards) == len(t.counts) {
		for i, shard := range cls.shards {
			if count := t.counts[i]; count.documents != shard.Shape[0] {
				return fmt.Errorf("%s has %d documents; expected %d, as in %s", count.name, count.documents, shard.Shape[0], shard.Name)
			}
		}
	}
	return fmt.Errorf("%s has %d documents in %d file(s); expected %d, as in the %d file(s) of %s",
		t.path, t.documents, len(t.counts), cls.rows, len(cls.shards), cls.path)
}

// matrices are the shards of CLS or of BOW. A width of 0 is an absent part.
type matrices struct {
	location
	shards  []*tensor.Array
	width   int
	rows    int64 // along the first axis
	perFile bool  // each shard is one document
}

func (m matrices) isPadded() bool { return m.width > 0 && len(m.shards[0].Shape) == 3 }

func openMatrices(path string, r role, mostAxes int, expected string) (m matrices, err error) {
	if path == "" {
		return m, nil
	}
	if m.location, err = resolve(path, r); err != nil {
		return m, err
	}
	for _, file := range m.files {
		a, err := tensor.Stat(file, m.name)
		if err != nil {
			return m, err
		}
		if len(a.Shape) < 2 || len(a.Shape) > mostAxes || !a.Type.IsFloat() {
			return m, fmt.Errorf("%s is %v of shape %v; expected floats, with %s", a.Name, a.Type, a.Shape, expected)
		}
		if err := m.add(a); err != nil {
			return m, err
		}
	}
	return m, nil
}

func (m *matrices) add(a *tensor.Array) error {
	m.shards = append(m.shards, a)
	first, width := m.shards[0], a.Shape[len(a.Shape)-1]
	if width > index.MaxWidth {
		return fmt.Errorf("%s has shape %v, so vectors of width %d; expected at most %d", a.Name, a.Shape, width, index.MaxWidth)
	}
	if a != first && (len(a.Shape) != len(first.Shape) || int(width) != m.width) {
		return fmt.Errorf("%s has shape %v; expected %d axes and width %d, as in %s", a.Name, a.Shape, len(first.Shape), m.width, first.Name)
	}
	m.width, m.rows = int(width), m.rows+a.Shape[0]
	return nil
}

// each opens the shards in turn.
func (m matrices) each(visit func(*shardReader) error) error {
	r := shardReader{width: m.width}
	for _, a := range m.shards {
		in, err := a.Open()
		if err != nil {
			return err
		}
		r.array, r.in, r.row = a, in, 0
		err = visit(&r)
		in.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// eachRow calls read for every row along the first axis, and visits the results.
func (m matrices) eachRow(read func(*shardReader) ([]float16.Float16, error), visit func([]float16.Float16) error) error {
	return m.each(func(r *shardReader) error {
		for r.left() > 0 {
			halves, err := read(r)
			if err == nil {
				err = visit(halves)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// vectors yields each row of a 2-D array as a document's only vector.
func (m matrices) vectors() vectors {
	return seq.From(func(visit func([]float16.Float16) error) error {
		return m.eachRow(func(r *shardReader) ([]float16.Float16, error) { return r.packed(1) }, visit)
	})
}

// shardReader reads vectors from one shard.
type shardReader struct {
	converter
	array *tensor.Array
	in    *tensor.Reader
	width int
	row   int64
}

func (r *shardReader) left() int64 { return r.array.Shape[0] - r.row }

// packed reads n rows of a 2-D array.
func (r *shardReader) packed(n int64) ([]float16.Float16, error) {
	raw, err := r.in.Next(int(n) * r.width)
	if err != nil {
		return nil, err
	}
	halves, bad := r.convert(r.array.Type, raw, r.width)
	if bad != nil {
		return nil, fmt.Errorf("%v: %w", rowOf(r.array.Name, r.row+int64(bad.vector)), bad)
	}
	r.row += n
	return halves, nil
}

// padded reads a row of a 3-D array, and keeps the vectors that choose returns. The rest may hold anything.
func (r *shardReader) padded(choose func(row []byte) (kept []byte, err error)) ([]float16.Float16, error) {
	raw, err := r.in.Next(int(r.array.Shape[1]) * r.width)
	if err == nil {
		raw, err = choose(raw)
	}
	if err != nil {
		return nil, err
	}
	halves, bad := r.convert(r.array.Type, raw, r.width)
	if bad != nil {
		return nil, fmt.Errorf("%v, token %d: %w", rowOf(r.array.Name, r.row), bad.vector, bad)
	}
	r.row++
	return halves, nil
}

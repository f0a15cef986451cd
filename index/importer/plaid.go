package importer

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"slices"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer/internal/foreign"
	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// Plaid says where a FastPlaid index is.
type Plaid struct {
	Dir string
	// IDs is as in [Arrays]. Without it, documents keep FastPlaid's numbers, which count from 0.
	IDs string
	// SkipMetadata allows an index that has a metadata.db, which is SQLite and is not read.
	SkipMetadata bool
}

// OpenPlaid opens a FastPlaid index, and decodes its tokens as FastPlaid does. It reads none of its pickles.
func OpenPlaid(p Plaid) (_ *Source, err error) {
	defer func() { err = blameInput(err) }()
	x := plaidIndex{dir: p.Dir}
	if !exists(x.path("bucket_weights.npy")) {
		_, err := os.Stat(p.Dir)
		return nil, fmt.Errorf("%s: %w", p.Dir, cmp.Or(err, foreign.Explain(p.Dir), errors.New("not a FastPlaid index: it has no bucket_weights.npy")))
	}
	if exists(x.path("metadata.db")) && !p.SkipMetadata {
		return nil, fmt.Errorf(`%s has metadata in SQLite, which only Python reads: import gdsembed; gdsembed.import_plaid("store", %[1]q); or give --metadata FILE, or --metadata none to do without`, p.Dir)
	}
	if err := x.openCodebook(); err != nil {
		return nil, err
	}
	s := &Source{shape: index.Shape{BOW: x.width}, bow: seq.From(x.walk)}
	if s.length, err = x.openChunks(); err != nil {
		return nil, err
	}
	ids, err := locate(p.IDs, idsRole, func() (location, error) {
		if pickles, _ := filepath.Glob(filepath.Join(p.Dir, "..", "plaid_ids_to_documents_ids.*")); len(pickles) > 0 {
			return location{}, fmt.Errorf("%s is part of a PyLate index, whose ids only gdsembed.import_plaid reads; give --ids none to keep FastPlaid's numbers instead", p.Dir)
		}
		return location{}, nil
	})
	if err != nil {
		return nil, err
	}
	return s, s.openIDs(ids, p.Dir)
}

// plaidIndex keeps a token as the number of a centroid, and the number of a bucket for each component. The
// token is the centroid plus the buckets' weights, scaled to length 1.
type plaidIndex struct {
	dir                string
	width, bits        int
	centroids, weights []float32
	chunks             []plaidChunk
}

// plaidChunk is documents that lie in one pair of files, which may end with rows of padding.
type plaidChunk struct {
	lengths          []list
	codes, residuals *tensor.Array
}

func (x *plaidIndex) path(format string, args ...any) string {
	return filepath.Join(x.dir, fmt.Sprintf(format, args...))
}

func readFloats(path string, axes int) (values []float32, shape []int64, err error) {
	a, err := tensor.Stat(path, "")
	if err != nil {
		return nil, nil, err
	}
	if len(a.Shape) != axes || !a.Type.IsFloat() || slices.Contains(a.Shape, 0) {
		return nil, nil, fmt.Errorf("%s is %v of shape %v; expected floats with %d axes", path, a.Type, a.Shape, axes)
	}
	in, err := a.Open()
	if err != nil {
		return nil, nil, err
	}
	defer in.Close()
	count := int64(1)
	for _, length := range a.Shape {
		count *= length
	}
	for range count {
		element, err := in.Next(1)
		if err != nil {
			return nil, nil, err
		}
		values = append(values, float32(a.Type.Float(element)))
	}
	return values, a.Shape, nil
}

func (x *plaidIndex) openCodebook() (err error) {
	var shape []int64
	if x.centroids, shape, err = readFloats(x.path("centroids.npy"), 2); err != nil {
		return err
	}
	if x.weights, _, err = readFloats(x.path("bucket_weights.npy"), 1); err != nil {
		return err
	}
	x.width, x.bits = int(shape[1]), map[int]int{2: 1, 4: 2, 16: 4, 256: 8}[len(x.weights)]
	if x.bits == 0 || x.width*x.bits%8 != 0 {
		return fmt.Errorf("%s has %d bucket weights for a width of %d, which do not make whole bytes", x.dir, len(x.weights), x.width)
	}
	return index.Shape{BOW: x.width}.Validate()
}

// openChunks returns the number of documents. FastPlaid 1.7 merges all chunks' files into one pair.
func (x *plaidIndex) openChunks() (documents int64, err error) {
	var metadata struct {
		Chunks int `json:"num_chunks"`
	}
	text, err := os.ReadFile(x.path("metadata.json"))
	if err != nil {
		return 0, err
	}
	if err := json.Unmarshal(text, &metadata); err != nil || metadata.Chunks < 1 {
		return 0, fmt.Errorf("%s does not give num_chunks", x.path("metadata.json"))
	}
	var lengths []list
	var prefixes []string // of the chunks that still have files of their own
	for i := range metadata.Chunks {
		name := x.path("doclens.%d.json", i)
		chunk := list{name, textio.Numbers(name, lengthsHeading.MatchString)}
		count, _, err := total(x.tokenCounts([]list{chunk}))
		if err != nil {
			return 0, err
		}
		if count == 0 { // deletes have emptied the chunk, and FastPlaid never merges its files
			continue
		}
		lengths, documents = append(lengths, chunk), documents+count
		if exists(x.path("%d.codes.npy", i)) {
			prefixes = append(prefixes, fmt.Sprint(i, "."))
		}
	}
	if len(prefixes) == 0 && len(lengths) > 0 {
		return documents, x.addChunk("merged_", lengths)
	}
	if len(prefixes) < len(lengths) {
		return 0, fmt.Errorf("%s has only some of its chunks' files, as in the middle of a change; open it in FastPlaid once, which finishes the change", x.dir)
	}
	for i, prefix := range prefixes {
		if err := x.addChunk(prefix, lengths[i:i+1]); err != nil {
			return 0, err
		}
	}
	return documents, nil
}

func (x *plaidIndex) tokenCounts(lengths []list) iter.Seq2[int64, error] {
	return wholeNumbers(joinLists(lengths), "token count", int64(mostTokens(index.Shape{BOW: x.width})))
}

func (x *plaidIndex) addChunk(prefix string, lengths []list) error {
	_, tokens, lengthsErr := total(x.tokenCounts(lengths))
	codes, codesErr := tensor.Stat(x.path("%scodes.npy", prefix), "")
	residuals, residualsErr := tensor.Stat(x.path("%sresiduals.npy", prefix), "")
	switch err := cmp.Or(lengthsErr, codesErr, residualsErr); {
	case err != nil:
		return err
	case codes.Type.Kind != tensor.Int || codes.Type.Size < 4 || len(codes.Shape) != 1 || codes.Shape[0] < tokens:
		return fmt.Errorf("%s is %v of shape %v; expected an integer for each of %d tokens", codes.Name, codes.Type, codes.Shape, tokens)
	case residuals.Type.Size != 1 || len(residuals.Shape) != 2 || residuals.Shape[0] < tokens || residuals.Shape[1] != int64(x.width*x.bits/8):
		return fmt.Errorf("%s is %v of shape %v; expected %d bytes for each of %d tokens", residuals.Name, residuals.Type, residuals.Shape, x.width*x.bits/8, tokens)
	}
	x.chunks = append(x.chunks, plaidChunk{lengths, codes, residuals})
	return nil
}

func (x *plaidIndex) walk(visit func([]float16.Float16) error) error {
	for _, chunk := range x.chunks {
		if err := x.walkChunk(chunk, visit); err != nil {
			return err
		}
	}
	return nil
}

func (x *plaidIndex) walkChunk(chunk plaidChunk, visit func([]float16.Float16) error) error {
	codes, err := chunk.codes.Open()
	if err != nil {
		return err
	}
	defer codes.Close()
	residuals, err := chunk.residuals.Open()
	if err != nil {
		return err
	}
	defer residuals.Close()
	var document []float16.Float16
	token := make([]float32, x.width)
	return seq.Each(x.tokenCounts(chunk.lengths), func(length int64) error {
		document = document[:0]
		for range length {
			code, codeErr := codes.Next(1)
			buckets, bucketsErr := residuals.Next(x.width * x.bits / 8)
			if err := cmp.Or(codeErr, bucketsErr); err != nil {
				return err
			}
			centroid := int(binary.LittleEndian.Uint32(code))
			if centroid >= len(x.centroids)/x.width {
				return fmt.Errorf("%s names centroid %d of %d", chunk.codes.Name, centroid, len(x.centroids)/x.width)
			}
			x.decode(token, x.centroids[centroid*x.width:], buckets)
			if document, err = index.Halves(document, token); err != nil {
				return err
			}
		}
		return visit(document)
	})
}

// decode reads buckets whose numbers were written lowest bit first, into bytes that were filled from the top.
func (x *plaidIndex) decode(token, centroid []float32, buckets []byte) {
	var squares float64
	for i := range token {
		bit := i * x.bits
		bucket := int(bits.Reverse8(buckets[bit/8])>>(bit%8)) & (len(x.weights) - 1)
		token[i] = centroid[i] + x.weights[bucket]
		squares += float64(token[i] * token[i])
	}
	const leastLength = 1e-12 // as in PyTorch's normalize
	scale := float32(1 / max(math.Sqrt(squares), leastLength))
	for i := range token {
		token[i] *= scale
	}
}

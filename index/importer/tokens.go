package importer

import (
	"cmp"
	"fmt"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/textio"
)

const mostEmptyDocuments = 1 << 20

// tokens is BOW together with what cuts it into documents.
type tokens struct {
	bow       matrices
	lengths   []list // nil if padding is told by its zeros
	most      int64  // tokens that a document of this shape may have
	path      string // of whatever gives the count of documents
	documents int64
	counts    []shardCount // one for each file at path
}

type shardCount struct {
	name              string
	documents, tokens int64
}

// mostTokens returns how many tokens fit in a record.
func mostTokens(shape index.Shape) int {
	if shape.BOW == 0 {
		return 0
	}
	return min(index.MaxTokens, (index.MaxRecordBytes/2-shape.CLS)/shape.BOW)
}

func openTokens(bow matrices, lengthsPath string, shape index.Shape) (*tokens, error) {
	t := &tokens{bow: bow, most: int64(mostTokens(shape)), path: cmp.Or(lengthsPath, bow.path)}
	if err := t.openLengths(lengthsPath); err != nil {
		return nil, err
	}
	if bow.width == 0 {
		// Lengths of zero are what a store without BOW is written out with.
		if _, sum, err := total(wholeNumbers(joinLists(t.lengths), "token count", index.MaxTokens)); err != nil || sum > 0 {
			return nil, cmp.Or(err, fmt.Errorf("%s counts %d tokens, but there is no BOW to take them from", lengthsPath, sum))
		}
		return t, nil
	}
	for _, l := range t.lengths {
		documents, sum, err := total(wholeNumbers(l.entries, "token count", t.most))
		if err != nil {
			return nil, err
		}
		t.counts = append(t.counts, shardCount{l.name, documents, sum})
		t.documents += documents
	}
	if t.isPadded() {
		return t, t.checkPadded()
	}
	if t.lengths == nil {
		return nil, fmt.Errorf("%s has packed rows, of shape %v; give each document's token count (--lengths, or N.json beside N.npy)",
			bow.shards[0].Name, bow.shards[0].Shape)
	}
	return t, t.checkRows("its token counts add up to", func(c shardCount) int64 { return c.tokens })
}

func (t *tokens) isPadded() bool { return len(t.bow.shards[0].Shape) == 3 }

func (t *tokens) openLengths(path string) (err error) {
	var files []string
	var name string
	if path != "" {
		files, name, err = resolve(path, lengthsRole)
	} else if t.bow.width > 0 {
		files, err = sidecars(t.bow.files)
	}
	if err == nil && files != nil {
		t.lengths, err = openLists(files, name, openNumbers)
	}
	return err
}

func (t *tokens) checkPadded() error {
	for _, a := range t.bow.shards {
		if a.Shape[1] > t.most {
			return fmt.Errorf("%s has shape %v, so %d tokens a document; expected at most %d at this width", a.Name, a.Shape, a.Shape[1], t.most)
		}
		if t.lengths != nil {
			continue
		}
		// Such a file has no bytes against which to check the count that it claims.
		if a.Shape[1] == 0 && a.Shape[0] > mostEmptyDocuments {
			return fmt.Errorf("%s has shape %v, with no vectors at all; give lengths to confirm so many empty documents", a.Name, a.Shape)
		}
		t.counts = append(t.counts, shardCount{name: a.Name, documents: a.Shape[0]})
		t.documents += a.Shape[0]
	}
	err := t.checkRows("its token counts number", func(c shardCount) int64 { return c.documents })
	if err != nil || t.lengths == nil {
		return err
	}
	lengths := pull(joinLists(t.lengths))
	defer lengths.stop()
	for _, a := range t.bow.shards {
		for range a.Shape[0] {
			if _, err := paddedLength(lengths, a); err != nil {
				return err
			}
		}
	}
	return nil
}

func paddedLength(lengths *cursor[textio.Field], a *tensor.Array) (int64, error) {
	length := lengths.next()
	if lengths.err != nil {
		return 0, lengths.err
	}
	n, err := wholeNumber(length, "token count", a.Shape[1])
	if err != nil {
		return 0, fmt.Errorf("%w, the padded length of %s", err, a.Name)
	}
	return n, nil
}

// checkRows compares BOW's rows with those that the lengths call for: file by
// file where the files pair up, since errors could cancel out in the total.
func (t *tokens) checkRows(verb string, rows func(shardCount) int64) error {
	var sum int64
	for i, count := range t.counts {
		sum += rows(count)
		if len(t.counts) != len(t.bow.shards) {
			continue
		}
		if a := t.bow.shards[i]; rows(count) != a.Shape[0] {
			return fmt.Errorf("%s: %s %d; expected %d, the rows of %s", count.name, verb, rows(count), a.Shape[0], a.Name)
		}
	}
	if sum != t.bow.rows {
		return fmt.Errorf("%s: %s %d in %d file(s); expected %d, the rows in the %d of %s",
			t.path, verb, sum, len(t.counts), t.bow.rows, len(t.bow.shards), t.bow.path)
	}
	return nil
}

func (t *tokens) vectors() vectors {
	if t.isPadded() {
		return seq.From(t.walkPadded)
	}
	return seq.From(t.walkPacked)
}

func (t *tokens) walkPadded(visit func([]float16.Float16) error) error {
	lengths := pull(joinLists(t.lengths))
	defer lengths.stop()
	return t.bow.eachRow(func(r *shardReader) ([]float16.Float16, error) { return t.nextPadded(r, lengths) }, visit)
}

func (t *tokens) nextPadded(r *shardReader, lengths *cursor[textio.Field]) ([]float16.Float16, error) {
	if t.lengths == nil {
		halves, err := r.padded(r.array.Shape[1])
		return trimPadding(halves, r.width), err
	}
	n, err := paddedLength(lengths, r.array)
	if err != nil {
		return nil, err
	}
	return r.padded(n)
}

// walkPacked treats the shards as one array, so a document may lie in several.
func (t *tokens) walkPacked(visit func([]float16.Float16) error) error {
	lengths := pull(wholeNumbers(joinLists(t.lengths), "token count", t.most))
	defer lengths.stop()
	var document []float16.Float16
	var done, missing int64
	return t.bow.each(func(r *shardReader) error {
		for done < t.documents {
			if missing == 0 {
				if missing = lengths.next(); lengths.err != nil {
					return lengths.err
				}
			}
			n := min(missing, r.left())
			halves, err := r.packed(n)
			if err != nil {
				return err
			}
			if missing -= n; missing > 0 || len(document) > 0 {
				document = append(document, halves...)
				halves = document
			}
			if missing > 0 {
				return nil
			}
			if err := visit(halves); err != nil {
				return err
			}
			document, done = document[:0], done+1
		}
		return nil
	})
}

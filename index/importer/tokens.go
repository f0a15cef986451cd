package importer

import (
	"cmp"
	"fmt"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/seq"
)

const mostEmptyDocuments = 1 << 20

// tokens is BOW, with the lengths or the mask that cut it into documents.
type tokens struct {
	bow                    matrices
	lengths                []list // nil if a mask or the zeros mark the padding
	masks                  []*tensor.Array
	lengthsFrom, masksFrom location
	source                 *Source
	most                   int64  // tokens that a document of this shape may have
	path                   string // of the part that gives the number of documents
	documents              int64
	counts                 []shardCount // one for each file at path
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

func (s *Source) openTokens(paths Arrays, cls, bow matrices) (*tokens, error) {
	t := &tokens{bow: bow, source: s, most: int64(mostTokens(s.shape))}
	if err := t.openMasks(paths); err != nil {
		return nil, t.masksFrom.explain(err)
	}
	err := t.openLengths(paths.Lengths)
	if err == nil {
		err = t.count(paths, cls)
	}
	return t, t.lengthsFrom.explain(err)
}

// count finds the number of documents, and checks the lengths against BOW.
func (t *tokens) count(paths Arrays, cls matrices) error {
	bow := t.bow
	t.path = cmp.Or(t.lengthsFrom.path, bow.path)
	if err := t.settleHeaders(cls, paths.IDs); err != nil {
		return err
	}
	if bow.width == 0 {
		// The export of a store without BOW has lengths of zero.
		if _, sum, err := total(wholeNumbers(joinLists(t.lengths), "token count", index.MaxTokens)); err != nil || sum > 0 {
			return cmp.Or(err, fmt.Errorf("%s counts %d tokens, but there is no BOW to take them from", paths.Lengths, sum))
		}
		return nil
	}
	for _, l := range t.lengths {
		documents, sum, err := total(wholeNumbers(l.entries, "token count", t.most))
		if err != nil {
			return err
		}
		t.counts = append(t.counts, shardCount{l.name, documents, sum})
		t.documents += documents
	}
	if bow.isPadded() {
		return t.checkPadded()
	}
	if t.lengths == nil {
		return fmt.Errorf("%s has packed rows, of shape %v; give each document's token count (--lengths, or N.json beside N.npy), or --lengths none for a folder with one document in each file",
			bow.shards[0].Name, bow.shards[0].Shape)
	}
	return t.checkRows("its token counts add up to", func(c shardCount) int64 { return c.tokens })
}

func (t *tokens) openLengths(path string) (err error) {
	t.lengthsFrom, err = locate(path, lengthsRole, func() (location, error) {
		if t.bow.width == 0 || t.bow.perFile {
			return location{}, nil
		}
		files, err := sidecars(t.bow.files)
		if files != nil || err != nil || t.masks != nil {
			return location{files: files}, err
		}
		return t.bow.findLengths()
	})
	if err == nil && t.lengthsFrom.files != nil {
		t.lengths, err = openLists(t.lengthsFrom, numbersUnder(lengthsHeading))
	}
	return err
}

// settleHeaders decides whether the 0 that begins each file of lengths is pandas' header or a document
// without tokens. It compares each reading with another part's count of documents.
func (t *tokens) settleHeaders(cls matrices, idsPath string) error {
	without, count, err := withoutZeroHeaders(t.lengths)
	if without == nil || err != nil {
		return err
	}
	known := int64(-1)
	switch {
	case cls.width > 0:
		known = cls.rows
	case t.bow.isPadded():
		known = t.bow.rows
	case idsPath != "":
		known = countIDs(idsPath, count)
	}
	if known == count {
		t.lengths = without
	}
	if known >= 0 {
		return nil
	}
	return fmt.Errorf(`%s: the 0 on line 1 could be pandas' header, or a document without tokens; give --ids, or begin with the header "length"`, t.lengths[0].name)
}

// checkRows compares BOW's rows with the rows that the lengths call for: file by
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
		return fmt.Errorf("%s: %s %d in %d file(s); expected %d, the rows in the %d file(s) of %s",
			t.path, verb, sum, len(t.counts), t.bow.rows, len(t.bow.shards), t.bow.path)
	}
	return nil
}

func (t *tokens) vectors() vectors {
	if t.bow.isPadded() {
		return seq.From(t.walkPadded)
	}
	return seq.From(t.walkPacked)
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

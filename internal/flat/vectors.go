package flat

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// Matrix is rows of little-endian values, at any alignment. With a width of 0 it is absent.
type Matrix struct {
	Values []byte
	Width  int
	Half   bool // fp16, and otherwise fp32
}

func (m Matrix) rowBytes() int {
	if m.Half {
		return m.Width * half.Bytes
	}
	return m.Width * view.Size[float32]()
}

// Rows is the number of whole rows.
func (m Matrix) Rows() int { return len(m.Values) / max(m.rowBytes(), 1) }

func (m Matrix) slice(first, rows int) Matrix {
	m.Values = m.Values[first*m.rowBytes():][:rows*m.rowBytes()]
	return m
}

func (m Matrix) check(part string) error {
	if m.Width < 0 || m.Width > index.MaxWidth {
		return invalid.Errorf("%s has width %d, and the limit is %d", part, m.Width, index.MaxWidth)
	}
	if m.Rows()*m.rowBytes() != len(m.Values) {
		return invalid.Errorf("%s has %d bytes, which are not whole rows of width %d", part, len(m.Values), m.Width)
	}
	return nil
}

func (m Matrix) singles() []float32 {
	if m.Width == 0 {
		return nil
	}
	values := make([]float32, m.Rows()*m.Width)
	if m.Half {
		half.Widen(values, m.Values)
	} else {
		copy(view.Bytes(values), m.Values)
	}
	return values
}

func (m Matrix) halves() ([]float16.Float16, error) {
	if !m.Half {
		return index.Halves(nil, m.singles())
	}
	values := make([]float16.Float16, m.Rows()*m.Width)
	copy(view.Bytes(values), m.Values)
	return values, nil
}

// CheckRange fails for a value that is not finite in fp16. The matrix must have whole rows.
func (m Matrix) CheckRange() error {
	_, err := index.Halves(nil, m.singles())
	return err
}

// Vectors are the embeddings of some queries or documents. What is made of them is a copy.
type Vectors struct {
	CLS Matrix // a row for each
	BOW Matrix // all their tokens
	// Lengths are their token counts. There are none without a BOW.
	Lengths []int32
}

// Len is the number of queries or documents.
func (v Vectors) Len() int { return max(v.CLS.Rows(), len(v.Lengths)) }

// each checks the sizes, and then visits every query or document.
func (v Vectors) each(visit func(i int, cls, bow Matrix) error) error {
	if err := v.CLS.check("cls"); err != nil {
		return err
	}
	if err := v.BOW.check("bow"); err != nil {
		return err
	}
	if v.CLS.Width > 0 && v.BOW.Width > 0 && v.CLS.Rows() != len(v.Lengths) || v.BOW.Width == 0 && len(v.Lengths) > 0 {
		return invalid.Errorf("cls has %d rows, and there are %d lengths for a bow of width %d", v.CLS.Rows(), len(v.Lengths), v.BOW.Width)
	}
	tokens, err := Split(make([]struct{}, v.BOW.Rows()), v.Lengths, "rows of bow")
	for i, first := 0, 0; i < v.Len() && err == nil; i++ {
		rows := 0
		if v.BOW.Width > 0 {
			rows = len(tokens[i])
		}
		err = visit(i, v.CLS.slice(i, 1), v.BOW.slice(first, rows))
		first += rows
	}
	return err
}

// Groups sorts the documents into so many groups, keeping their order.
func (v Vectors) Groups(count int, groupOf func(i int) int) ([]Vectors, error) {
	empty := Vectors{CLS: Matrix{Width: v.CLS.Width, Half: v.CLS.Half}, BOW: Matrix{Width: v.BOW.Width, Half: v.BOW.Half}}
	groups := slices.Repeat([]Vectors{empty}, count)
	return groups, v.each(func(i int, cls, bow Matrix) error {
		g := &groups[groupOf(i)]
		g.CLS.Values, g.BOW.Values = append(g.CLS.Values, cls.Values...), append(g.BOW.Values, bow.Values...)
		if bow.Width > 0 {
			g.Lengths = append(g.Lengths, int32(bow.Rows()))
		}
		return nil
	})
}

// Queries returns the vectors as queries.
func (v Vectors) Queries() (queries []gds.Query, err error) {
	err = v.each(func(i int, cls, bow Matrix) error {
		if bow.Rows() > gds.MaxQueryTokens {
			return invalid.Errorf("the bow of query %d has %d tokens, and the limit is %d", i, bow.Rows(), gds.MaxQueryTokens)
		}
		query := gds.Query{CLS: cls.singles()}
		if bow.Width > 0 {
			query.BOW = slices.AppendSeq(make([][]float32, 0, bow.Rows()), slices.Chunk(bow.singles(), bow.Width))
		}
		queries = append(queries, query)
		return nil
	})
	return queries, err
}

// Query returns the vectors as one query.
func (v Vectors) Query() (gds.Query, error) {
	if v.Len() != 1 {
		return gds.Query{}, invalid.Errorf("%d queries, where one is expected", v.Len())
	}
	queries, err := v.Queries()
	if err != nil {
		return gds.Query{}, err
	}
	return queries[0], nil
}

// Documents returns the vectors as documents for a store of a shape, which has string ids if named.
func (v Vectors) Documents(ids IDs, shape index.Shape, named bool) ([]index.Document, error) {
	if ids.Len() != v.Len() {
		return nil, invalid.Errorf("%d ids for %d documents", ids.Len(), v.Len())
	}
	if v.Len() > 0 && shape != (index.Shape{CLS: v.CLS.Width, BOW: v.BOW.Width}) {
		return nil, invalid.Errorf("the documents have cls of width %d and bow of width %d, and the store has %d and %d", v.CLS.Width, v.BOW.Width, shape.CLS, shape.BOW)
	}
	docs, names := make([]index.Document, v.Len()), ids.Strings()
	err := v.each(func(i int, cls, bow Matrix) (err error) {
		doc := &docs[i]
		if doc.CLS, err = cls.halves(); err != nil {
			return fmt.Errorf("cls of document %.100q: %w", names[i], err)
		}
		if doc.BOW, err = bow.halves(); err != nil {
			return fmt.Errorf("bow of document %.100q: %w", names[i], err)
		}
		if named {
			doc.Name = names[i]
			return nil
		}
		// "007" would come back as another id than was given.
		doc.ID, err = strconv.ParseInt(names[i], 10, 64)
		if err != nil || strconv.FormatInt(doc.ID, 10) != names[i] {
			return invalid.Errorf("document %.100q has a string id, but the store's ids are numbers", names[i])
		}
		return nil
	})
	return docs, err
}

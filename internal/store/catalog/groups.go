package catalog

import (
	"context"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/store/metafile"
)

// Groups tells documents apart by their value in one field. It is for one call, on one goroutine.
type Groups struct {
	catalog *Catalog
	field   string
	columns map[*reader]*metafile.Column
	// The same value has another term number in each file, so a group's number comes from the term itself.
	byTermNumber map[termOfFile]int64
	byTerm       map[string]int64
	terms        []string // by group
}

type termOfFile struct {
	file   *reader
	number int64
}

// Groups returns the groups of a field.
func (c *Catalog) Groups(field string) *Groups {
	return &Groups{c, field, map[*reader]*metafile.Column{}, map[termOfFile]int64{}, map[string]int64{}, nil}
}

// Of returns the group of a live document. Documents with equal values get the same number. A document
// without a single string, number or boolean in the field gets a negative number of its own.
func (g *Groups) Of(ordinal int) (group int64, err error) {
	s := g.catalog.stack
	group = -1 - int64(ordinal)
	err = s.View(func() error {
		seg, position := s.Place(ordinal)
		id, err := s.Segments[seg].Table.IDAt(position)
		if err != nil {
			return err
		}
		r, row, err := g.catalog.locate(id, seg, position, len(s.Segments))
		if r == nil || err != nil {
			return err
		}
		column := g.columns[r]
		if column == nil {
			if column, err = r.Column(g.field); err != nil {
				return err
			}
			g.columns[r] = column
		}
		if number := column.TermNumber(row); number >= 0 {
			group, err = g.number(termOfFile{r, number})
		}
		return err
	})
	return group, err
}

func (g *Groups) number(at termOfFile) (int64, error) {
	if group, known := g.byTermNumber[at]; known {
		return group, nil
	}
	term, err := at.file.Term(at.number)
	if err != nil {
		return 0, err
	}
	group, known := g.byTerm[term]
	if !known {
		group, g.terms = int64(len(g.terms)), append(g.terms, term)
		g.byTerm[term] = group
	}
	g.byTermNumber[at] = group
	return group, nil
}

// Members returns the ordinals of the live documents in the given groups. No number may be negative.
func (g *Groups) Members(ctx context.Context, groups []int64) (*bitset.BitSet, error) {
	return g.catalog.meeting(ctx, new(g.condition(groups)))
}

// Outside returns the live documents that Members leaves out.
func (g *Groups) Outside(ctx context.Context, groups []int64) (*bitset.BitSet, error) {
	return g.catalog.meeting(ctx, &metadata.Condition{Kind: metadata.Not, Parts: []metadata.Condition{g.condition(groups)}})
}

func (g *Groups) condition(groups []int64) metadata.Condition {
	terms := make([]string, len(groups))
	for i, group := range groups {
		terms[i] = g.terms[group]
	}
	return metadata.InGroups(g.field, terms)
}

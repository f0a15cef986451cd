package importer

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/gdsembed/gdsembed/index/importer/internal/table"
	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/textio"
)

var (
	tokensHeading = regexp.MustCompile(`(?i)(token|colbert|multi).*(emb|vec)`)
	// maskHeadings are in order of preference, as in matrices.find.
	maskHeadings = []string{"mask", "masks", "attention_mask"}
)

func holdsVectors(c *table.Column) bool { return c.Lists == 1 && c.Type.IsFloat() }

// holdsMatrices also accepts [1, tokens, width], as an encoder returns it for one document.
func holdsMatrices(c *table.Column) bool { return (c.Lists == 2 || c.Lists == 3) && c.Type.IsFloat() }

func holdsMasks(c *table.Column) bool {
	return (c.Lists == 1 || c.Lists == 2) && c.Type.Kind != "" && !c.Type.IsText()
}

func holdsIDs(c *table.Column) bool {
	return c.Lists == 0 && (c.Type.IsText() || c.Type.Kind == tensor.Int || c.Type.Kind == tensor.Uint)
}

func namedLikeMask(c *table.Column) bool { return holdsMasks(c) && maskRole.hint.MatchString(c.Name) }

// bowName chooses the column of token vectors. It refuses to pass over a column that may hold them.
func (t tables) bowName(given, clsName string) (string, error) {
	if name := cmp.Or(given, t.present("bow")); name != "" {
		return name, nil
	}
	possible := t.names(func(c *table.Column) bool { return holdsMatrices(c) && !namedLikeMask(c) })
	if len(possible) == 1 {
		return possible[0], nil
	}
	possible = append(possible, t.names(func(c *table.Column) bool {
		return c.Name != clsName && (c.Lists >= 2 && !c.Type.IsText() && !namedLikeMask(c) || tokensHeading.MatchString(c.Name))
	})...)
	switch {
	case len(possible) > 0:
		return "", withColumns(t[0], "%.60q may hold token vectors, which must be lists of lists of floats; name their column with --bow-column, or give --bow-column none", possible[0])
	case clsName == "":
		return "", withColumns(t[0], `no column is called "cls" or "bow"; name the columns of vectors with --cls-column or --bow-column`)
	}
	return "", nil
}

func (t tables) maskName(given string) (string, error) {
	for _, heading := range maskHeadings {
		given = cmp.Or(given, t.present(heading))
	}
	if others := t.names(namedLikeMask); given == "" && len(others) > 0 {
		return "", withColumns(t[0], "%.60q may be the mask of the token vectors; give it as --mask-column, or else give --mask-column none", others[0])
	}
	return given, nil
}

func (t tables) idName(given string) (string, error) {
	if name := cmp.Or(given, t.present("id")); name != "" {
		return name, nil
	}
	var candidates []idCandidate
	var indexes []string
	for _, c := range t.first().Columns {
		// A pandas index that counts from 0 in every file says no more than row numbers do.
		if holdsIDs(c) && (!c.RowNumbers || slices.ContainsFunc(t, func(f *table.File) bool { own := find(f, c.Name); return own != nil && !own.RowNumbers })) {
			candidates = append(candidates, idCandidate{c.Name, c.Type.IsText()})
		}
		if c.NamedIndex {
			indexes = append(indexes, c.Name)
		}
	}
	name, err := chooseIDs(candidates)
	switch {
	case len(indexes) == 1 && !textio.IsIDHeading(name):
		return indexes[0], nil
	case err != nil:
		return "", withColumns(t[0], "%v; name their column with --id-column, or give --id-column none to count from 0", err)
	}
	return name, nil
}

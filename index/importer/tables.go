package importer

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/gdsembed/gdsembed/index/importer/internal/table"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// Parquet says where a table of one document a row is. A column that is named
// must exist. One that is not is looked for under its default, and may be absent.
type Parquet struct {
	// Path is a file, a folder, or a pattern with *. A folder may have Hive partitions. If the rows have
	// no ids, the files' names must number them.
	Path string
	// CLSColumn is a list of floats. The default is "cls".
	CLSColumn string
	// BOWColumn is a list of lists of floats. The default is "bow", or else, unless
	// CLSColumn is given, the only column of that type.
	BOWColumn string
	// IDColumn holds integers or strings. The default is "id", or else the one
	// column called something like "docid" or "_id". Without it, ids count from 0.
	IDColumn string
}

// Arrow is as [Parquet], for Arrow files and streams. Its Path may also be a folder from Hugging Face's
// save_to_disk.
type Arrow Parquet

// OpenParquet opens Parquet files. It reads all footers and ids, and takes the
// widths from the first vectors.
func OpenParquet(p Parquet) (*Source, error) { return p.open(parquetFormat) }

// OpenArrow is [OpenParquet] for Arrow.
func OpenArrow(a Arrow) (*Source, error) { return Parquet(a).open(arrowFormat) }

func (p Parquet) open(format tableFormat) (_ *Source, err error) {
	defer func() { err = blameInput(err) }()
	files, err := format.files(p.Path)
	if err != nil {
		return nil, err
	}
	s, tables := new(Source), make(tables, len(files.paths))
	for i, path := range files.paths {
		if tables[i], err = format.open(path); err != nil {
			return nil, err
		}
		s.length += tables[i].Rows
	}
	cls, bow, vectorsErr := p.vectorColumns(tables, s)
	ids, idsErr := p.idColumn(tables, s)
	if err := cmp.Or(vectorsErr, idsErr); err != nil {
		return nil, err
	}
	if ids == nil && files.disorder != nil {
		return nil, fmt.Errorf("%w; files may have any names only if their rows have ids (--id-column)", files.disorder)
	}
	if files.suspect {
		s.warn(files.disorder)
	}
	if s.shape.CLS, s.cls, err = cls.vectors(); err != nil {
		return nil, err
	}
	if s.shape.BOW, s.bow, err = bow.vectors(); err != nil {
		return nil, err
	}
	if s.cls == nil && s.bow == nil {
		return nil, fmt.Errorf("%s holds no vectors, so their width is unknown", p.Path)
	}
	if ids != nil {
		_, err = s.setIDs(ids.fields())
	}
	if err := cmp.Or(err, s.shape.Validate()); err != nil {
		return nil, err
	}
	return s, nil
}

func holdsVectors(c *table.Column) bool  { return c.Lists == 1 && c.Type.IsFloat() }
func holdsMatrices(c *table.Column) bool { return c.Lists == 2 && c.Type.IsFloat() }
func holdsIDs(c *table.Column) bool      { return c.Lists == 0 && c.Type.Kind != "" && !c.Type.IsFloat() }

func (p Parquet) vectorColumns(t tables, s *Source) (cls, bow column, err error) {
	clsName, bowName := cmp.Or(p.CLSColumn, t.present("cls")), cmp.Or(p.BOWColumn, t.present("bow"))
	switch matrices := t.names(holdsMatrices); {
	case bowName != "" || len(matrices) == 0:
	case len(matrices) == 1 && p.CLSColumn == "":
		bowName = matrices[0]
	default:
		s.warn(fmt.Errorf("%s: no token vectors are imported, though it has %.60q; --bow-column chooses them", p.Path, matrices))
	}
	if clsName == "" && bowName == "" {
		return nil, nil, withColumns(t[0], `no column is called "cls" or "bow"; name those that hold the vectors (--cls-column, --bow-column)`)
	}
	cls, clsErr := t.column(clsName, "CLS as a list of floats", holdsVectors)
	bow, bowErr := t.column(bowName, "BOW as a list of lists of floats", holdsMatrices)
	return cls, bow, cmp.Or(clsErr, bowErr)
}

// likeAnID is the name of a column that may hold ids, though it is not sure to.
var likeAnID = regexp.MustCompile(`(?i)(ids?|key|name|path|index|idx)$|^__index_level_`)

func (p Parquet) idColumn(t tables, s *Source) (column, error) {
	name := cmp.Or(p.IDColumn, t.present("id"))
	sure := t.names(func(c *table.Column) bool { return textio.IsIDHeading(c.Name) })
	likely := t.names(func(c *table.Column) bool { return holdsIDs(c) && likeAnID.MatchString(c.Name) })
	switch {
	case name != "":
	case len(sure) > 1:
		return nil, withColumns(t[0], "both %q and %q could hold the ids; name one (--id-column)", sure[0], sure[1])
	case len(sure) == 1:
		name = sure[0]
	case len(likely) > 0:
		s.warn(fmt.Errorf("%s: the ids are row numbers; to use a column instead, give --id-column %s", p.Path, shellWord(likely[0])))
	}
	return t.column(name, "ids as integers or strings", holdsIDs)
}

var plainWord = regexp.MustCompile(`^\w+$`)

// shellWord quotes a name for a shell, if it needs that.
func shellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(strings.Join(strings.Fields(name), " "), "'", `'\''`) + "'"
}

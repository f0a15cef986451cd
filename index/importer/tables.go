package importer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// Parquet says where a table of one document a row is. A column that is named
// must exist. An empty name means the default, which may be absent. [None] leaves a part out.
type Parquet struct {
	// Path is a file, a folder, or a pattern with *. A folder may have Hive partitions. If the rows have
	// no ids, the files' names must number them.
	Path string
	// CLSColumn is a list of floats. The default is "cls".
	CLSColumn string
	// BOWColumn is a list of lists of floats. The default is "bow", or else the only
	// column of that type. In padded rows, all-zero vectors at either end are left out.
	BOWColumn string
	// IDColumn holds integers, strings or UUIDs. The default is "id", or else a column called
	// like "docid", a named pandas index, or the only column of strings. Without any, ids count from 0.
	IDColumn string
	// MaskColumn is a list with 1 for each token and 0 for padding. The default is "mask",
	// "masks" or "attention_mask".
	MaskColumn string
	// MetadataColumns names the columns to keep as metadata, separated by commas, or is [All].
	MetadataColumns string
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
	tables, err := format.openAll(files)
	if err != nil {
		return nil, err
	}
	s := &Source{disorder: files.disorder}
	for _, file := range tables {
		s.length += file.Rows
	}
	if err := cmp.Or(p.openVectors(tables, s), p.openIDs(tables, s), p.openMetadata(tables, s)); err != nil {
		return nil, err
	}
	if s.ids == nil && files.disorder != nil {
		return nil, fmt.Errorf("%w; files may have any names only if their rows have ids (--id-column)", files.disorder)
	}
	return s, s.shape.Validate()
}

func (p Parquet) openVectors(t tables, s *Source) error {
	clsName := cmp.Or(p.CLSColumn, t.present("cls"))
	bowName, nameErr := t.bowName(p.BOWColumn, clsName)
	cls, clsErr := t.column(clsName, "CLS as a list of floats", holdsVectors)
	bow, bowErr := t.column(bowName, "BOW as a list of lists of floats", holdsMatrices)
	err := cmp.Or(clsErr, nameErr, bowErr)
	if err != nil {
		return err
	}
	if s.shape.CLS, s.cls, err = cls.vectors(); err != nil {
		return err
	}
	if s.shape.BOW, s.bow, err = bow.vectors(); err != nil {
		return err
	}
	switch {
	case s.bow != nil:
		return p.removePadding(t, s)
	case s.cls == nil:
		return fmt.Errorf("%s holds no vectors, so their width is unknown", p.Path)
	}
	return nil
}

// removePadding makes the source drop the vectors that the mask column leaves out, or else
// the zeros at the ends of padded rows.
func (p Parquet) removePadding(t tables, s *Source) error {
	name, err := t.maskName(p.MaskColumn)
	if err != nil {
		return err
	}
	from := columnAt(name, p.MaskColumn, "--mask-column")
	maskColumn, err := t.column(name, "a mask as a list of numbers or booleans", holdsMasks)
	if err != nil {
		return from.explain(err)
	}
	rows, width, padded := s.bow, s.shape.BOW, startsWithEqualRows(s.bow)
	s.bow = seq.From(func(visit func([]float16.Float16) error) error {
		masks := pull(maskColumn.masks())
		defer masks.stop()
		return seq.Each(rows, func(row []float16.Float16) error {
			keep, vectors := masks.next(), len(row)/width
			switch {
			case masks.err != nil:
				return from.explain(masks.err)
			case maskColumn != nil && len(keep) == vectors:
				return visit(masked(row, keep, width))
			case slices.Contains(keep, false) && countTrue(keep) != vectors: // if the mask keeps as many entries as there are vectors, the padding is already gone
				return from.explain(fmt.Errorf("its mask has %d entries; expected one for each of its %d vectors", len(keep), vectors))
			case padded:
				return visit(trimZeros(row, width))
			}
			return visit(row)
		})
	})
	return nil
}

// startsWithEqualRows tells a padded column from a ragged one. Padding makes all rows of a batch equally long.
func startsWithEqualRows(rows vectors) bool {
	next := pull(rows)
	defer next.stop()
	first, second := len(next.next()), len(next.next())
	return first == second || next.err != nil
}

func countTrue(flags []bool) (count int) {
	for _, set := range flags {
		if set {
			count++
		}
	}
	return count
}

func (p Parquet) openIDs(t tables, s *Source) error {
	name, err := t.idName(p.IDColumn)
	if err != nil {
		return err
	}
	if !textio.IsIDHeading(name) {
		s.idsFrom = columnAt(name, p.IDColumn, "--id-column")
	}
	ids, err := t.column(name, "ids as integers, strings or UUIDs", holdsIDs)
	if ids != nil {
		_, err = s.setIDs(ids.fields())
	}
	return s.idsFrom.explain(err)
}

// columnAt describes a column for messages. given is what the user gave as flag.
func columnAt(name, given, flag string) location {
	if given != "" {
		return location{}
	}
	return location{path: fmt.Sprintf("the column %.60q", name), foundFor: flag}
}

var plainWord = regexp.MustCompile(`^\w+$`)

// shellWord quotes a name for a shell, if it needs that.
func shellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(strings.Join(strings.Fields(name), " "), "'", `'\''`) + "'"
}

package parquetcol

import (
	"errors"
	"fmt"
	"iter"
	"os"

	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/tensor"
)

// Row is one row of a column of vectors, or of lists of vectors.
type Row struct {
	Data  []byte // little-endian, valid until the next row
	Width int    // of every vector; 0 if the row is an empty list
}

// walk calls visit with each page, and finish at the end of each row group.
// Their errors are reported at the row that *row then holds.
func (c *Column) walk(row *int64, visit func(*page) error, finish func() error) error {
	f, err := os.Open(c.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	r := pageReader{column: c, file: f}
	for _, k := range c.chunks {
		r.chunk, r.dictionary = k, values{}
		end := *row + k.rows
		for err == nil && r.chunk.values > 0 {
			if err = guard(r.next); err == nil {
				err = visit(&r.page)
			}
		}
		if err == nil {
			err = finish()
		}
		if err == nil && *row != end {
			err = damaged("a row group ends here, and should end at row %d", end)
		}
		if err != nil {
			return fmt.Errorf("%s, row %d: column %q: %w", c.Path, *row, c.Name, err)
		}
	}
	return nil
}

// Texts yields a column of plain integers or strings, as text.
func (c *Column) Texts() iter.Seq2[string, error] {
	return seq.From(func(visit func(string) error) error {
		var row int64
		return c.walk(&row, func(p *page) error {
			for i, definition := range p.definitions {
				if definition != c.maxDefinition {
					return errors.New("the value is null")
				}
				if err := visit(c.text(&p.values, i)); err != nil {
					return err
				}
				row++
			}
			return nil
		}, func() error { return nil })
	})
}

func (c *Column) text(v *values, i int) string {
	if c.Type.Kind == tensor.Bytes {
		return v.strings[i]
	}
	return c.Type.Text(v.numbers[i*c.Type.Size:][:c.Type.Size])
}

// EachRow visits a column of numbers in one or two lists. It refuses nulls,
// ragged vectors, and a row of more than limit numbers. An error of visit comes
// back wrapped in the file, row and column.
func (c *Column) EachRow(limit int, visit func(Row) error) error {
	a := assembler{column: c, limit: limit, visit: visit}
	return c.walk(&a.number, a.add, a.endRow)
}

// assembler builds rows from pages. A row may begin in one page and end in another.
type assembler struct {
	column *Column
	limit  int
	visit  func(Row) error

	number  int64
	row     Row
	started bool
	vector  int // numbers so far in the current vector
}

func (a *assembler) add(p *page) error {
	c, numbers := a.column, p.values.numbers
	innermost := byte(c.Lists)
	for i := 0; i < len(p.repetitions); {
		repetition, definition := p.repetitions[i], p.definitions[i]
		if err := a.begin(repetition); err != nil {
			return err
		}
		if definition != c.maxDefinition {
			if repetition != 0 || definition != c.outerList-1 {
				return errors.New("found a null or an empty vector; a document without tokens is an empty list")
			}
			i++
			continue
		}
		end := i + 1
		for end < len(p.repetitions) && p.repetitions[end] == innermost && p.definitions[end] == definition {
			end++
		}
		size := (end - i) * c.Type.Size
		if len(a.row.Data)+size > a.limit*c.Type.Size {
			return fmt.Errorf("the row holds more than %d numbers", a.limit)
		}
		a.row.Data, numbers = append(a.row.Data, numbers[:size]...), numbers[size:]
		a.vector += end - i
		i = end
	}
	return nil
}

// begin ends whatever an entry of this repetition level does not continue.
func (a *assembler) begin(repetition byte) error {
	switch {
	case repetition == 0:
		err := a.endRow()
		a.started = true
		return err
	case !a.started:
		return damaged("a row group begins inside a row")
	case int(repetition) < a.column.Lists:
		return a.endVector()
	}
	return nil
}

func (a *assembler) endVector() error {
	if a.row.Width != 0 && a.vector != a.row.Width {
		return fmt.Errorf("a vector has %d numbers; expected %d, like the one before", a.vector, a.row.Width)
	}
	a.row.Width, a.vector = a.vector, 0
	return nil
}

func (a *assembler) endRow() error {
	if !a.started {
		return nil
	}
	if err := a.endVector(); err != nil {
		return err
	}
	if err := a.visit(a.row); err != nil {
		return err
	}
	a.number++
	a.row, a.started = Row{Data: a.row.Data[:0]}, false
	return nil
}

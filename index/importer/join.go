package importer

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// joinedByID gives each document the row that has its id.
func (s *Source) joinedByID(all rows, path, idColumn string) iter.Seq2[base.Metadata, error] {
	return seq.From(func(visit func(base.Metadata) error) error {
		j := &join{rows: pull(all), idColumn: idColumn, seed: maphash.MakeSeed(), seen: map[uint64]bool{}, early: map[string]span{}}
		defer j.close()
		err := seq.Each(s.names(), func(id textio.Field) error {
			object, err := j.find(id.Text)
			if errors.Is(err, errChanged) {
				return fmt.Errorf("%s: no row has the document's id %.80q in the column %.60q, which ends with %.80q, or two documents have that id; %s",
					path, id.Text, idColumn, j.latest, chooseIDColumn)
			} else if err != nil {
				return err
			}
			return visit(object)
		})
		for err == nil { // the remaining rows may repeat an id
			_, _, err = j.next()
		}
		if !errors.Is(err, errChanged) {
			return err
		}
		if spare := int64(len(j.seen)) - s.length; spare > 0 {
			s.warn(fmt.Errorf("%s has %d rows for other documents, which were left out", path, spare))
		}
		return nil
	})
}

// join reads rows as their documents come. Rows that come before their documents wait in a temporary file.
type join struct {
	rows     *cursor[textio.Row]
	idColumn string
	seed     maphash.Seed
	seen     map[uint64]bool // the hashes of the ids so far
	latest   string

	early map[string]span
	file  *os.File
	size  int64
}

type span struct{ offset, length int64 }

// next returns the next row, or errChanged after the last row.
func (j *join) next() (id string, object base.Metadata, err error) {
	row := j.rows.next()
	if j.rows.err != nil {
		return "", "", j.rows.err
	}
	if i := slices.IndexFunc(row.Cells, func(c textio.Cell) bool { return c.Name == j.idColumn }); i >= 0 {
		cell := row.Cells[i]
		if text, err := jsontext.AppendUnquote(nil, cell.JSON); err == nil {
			id = string(text)
		} else if cell.JSON.Kind() == '0' {
			id = string(cell.JSON)
		}
		id = cmp.Or(strings.TrimSpace(cell.Text), id)
	}
	hash := maphash.String(j.seed, id)
	if id == "" {
		return "", "", fmt.Errorf("%v: the row has no id in the column %.60q; %s", row.Place, j.idColumn, chooseIDColumn)
	} else if j.seen[hash] {
		return "", "", fmt.Errorf("%v: an earlier row has the id %.80q in the column %.60q too; %s", row.Place, id, j.idColumn, chooseIDColumn)
	}
	j.seen[hash], j.latest = true, id
	object, err = objectOf(row, j.idColumn)
	return id, object, err
}

func (j *join) find(wanted string) (base.Metadata, error) {
	if at, isEarly := j.early[wanted]; isEarly {
		delete(j.early, wanted)
		text := make([]byte, at.length)
		_, err := j.file.ReadAt(text, at.offset)
		return base.Metadata(text), err
	}
	for {
		id, object, err := j.next()
		if err != nil || id == wanted {
			return object, err
		}
		if err := j.keep(id, object); err != nil {
			return "", err
		}
	}
}

func (j *join) keep(id string, object base.Metadata) (err error) {
	if j.file == nil {
		if j.file, err = os.CreateTemp("", "gdsembed-metadata"); err != nil {
			return err
		}
		_ = os.Remove(j.file.Name()) // so that it goes with the process; a failure only leaves it behind
	}
	j.early[id] = span{j.size, int64(len(object))}
	j.size += int64(len(object))
	_, err = j.file.WriteString(string(object))
	return err
}

func (j *join) close() {
	j.rows.stop()
	_ = j.file.Close() // it is nil, or is no longer needed
}

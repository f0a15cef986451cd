package importer

import (
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"os"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// joinedByID gives each document the row that has its id.
func (s *Source) joinedByID(all rows, path string, ids idColumn) iter.Seq2[base.Metadata, error] {
	return seq.From(func(visit func(base.Metadata) error) error {
		j := &join{source: s, rows: pull(all), ids: ids, seen: map[uint64]bool{}, early: map[string]span{}}
		defer j.close()
		err := seq.Each(s.names(), func(id textio.Field) error {
			object, err := j.find(id.Text)
			if errors.Is(err, errChanged) {
				return fmt.Errorf("%s: no row has the document's id %.80q in the column %.60q, or two documents have that id; the last row has the id %.80q; %s",
					path, id.Text, ids.name, j.latest, chooseIDColumn)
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
	source *Source
	rows   *cursor[textio.Row]
	ids    idColumn
	seen   map[uint64]bool // the hashes of the ids so far
	latest string          // the id of the row that was read last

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
	cell, _ := row.Cell(j.ids.name)
	id = j.source.idIn(cell)
	hash := maphash.String(hashSeed, id)
	switch {
	case cell.JSON.Kind() == '{':
		return "", "", fmt.Errorf("%v: the id is an object; %s", row.Place, objectForEachRow)
	case id == "":
		return "", "", fmt.Errorf("%v: the row has no id in the column %.60q; %s", row.Place, j.ids.name, chooseIDColumn)
	case j.seen[hash]:
		return "", "", fmt.Errorf("%v: an earlier row has the id %.80q in the column %.60q too; %s", row.Place, id, j.ids.name, chooseIDColumn)
	}
	j.seen[hash], j.latest = true, id
	object, err = objectOf(row, j.ids)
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

package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/flat"
	"github.com/gdsembed/gdsembed/server/internal/check"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/proto"
)

// batch is what some entries of a log come to. A commit can change a document only once, so it keeps
// each one's last change.
type batch struct {
	definition definition
	last       map[string]*index.Document // by id; nil deletes it
	bytes      int
}

func newBatch(d definition) *batch { return &batch{definition: d, last: map[string]*index.Document{}} }

// add changes nothing if it fails.
func (b *batch) add(change string, entry []byte) error {
	var request pb.PutRequest // a DeleteRequest has the same first field
	decodeErr := proto.Unmarshal(entry, &request)
	names, idsErr := b.definition.names("ids", request.Ids)
	if err := cmp.Or(decodeErr, idsErr); err != nil {
		return err
	}
	switch change {
	case deleteChange:
		for _, name := range names {
			b.last[name] = nil
		}
		return nil
	case putChange:
		docs, err := check.Documents(flat.IDs{Names: names}, request.Documents, b.definition.Shape, b.definition.StringIDs)
		for i := range docs {
			b.last[names[i]] = &docs[i]
		}
		return err
	}
	return fmt.Errorf("%.40q is no change", change)
}

func (b *batch) apply(w *index.Writer) (err error) {
	for _, name := range slices.Sorted(maps.Keys(b.last)) {
		if doc := b.last[name]; doc != nil {
			err = w.Put(*doc)
		} else if err = w.DeleteName(name); errors.Is(err, index.ErrNotFound) {
			err = nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

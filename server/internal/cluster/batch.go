package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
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

// changes has the message for each value of changeHeader. The previous release logged its requests as they came.
var changes = map[string]proto.Message{mutationChange: new(pb.Mutation), "put": new(pb.PutRequest), "delete": new(pb.DeleteRequest)}

// add changes nothing if it fails.
func (b *batch) add(change string, entry []byte) error {
	kind, known := changes[change]
	if !known {
		return fmt.Errorf("%.40q is no change", change)
	}
	m, err := protoCodec[base.Mutation](kind).unmarshal(entry, b.definition.Shape)
	if err == nil {
		err = m.Check(b.definition.schema())
	}
	if err == nil {
		_, err = m.Write(context.Background(), b)
	}
	return err
}

// A batch is a base.Writer.

func (b *batch) Shape() base.Shape { return b.definition.Shape }
func (b *batch) Named() bool       { return b.definition.StringIDs }

func (b *batch) Put(doc base.Document) error {
	b.last[cmp.Or(doc.Name, fmt.Sprint(doc.ID))] = &doc
	return nil
}

func (b *batch) DeleteName(name string) error {
	b.last[name] = nil
	return nil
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

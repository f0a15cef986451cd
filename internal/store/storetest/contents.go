package storetest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/x448/float16"
)

// Contents is what a store should hold.
type Contents map[int64]base.Document

// With returns the contents after a transaction.
func (c Contents) With(docs []base.Document, deleted ...int64) Contents {
	next := Contents{}
	maps.Copy(next, c)
	for _, doc := range docs {
		doc.Metadata = cmp.Or(doc.Metadata, c[doc.ID].Metadata)
		next[doc.ID] = doc
	}
	for _, id := range deleted {
		delete(next, id)
	}
	return next
}

// DecodedBy returns what the documents become in an encoding, which is nil for fp16.
func (c Contents) DecodedBy(encoding *manifest.EncodingInfo, shape base.Shape) Contents {
	tokens, decoded := encoding.Codec(shape), Contents{}
	for id, doc := range c {
		stored := make([]byte, shape.Tokens(doc)*tokens.TokenBytes())
		tokens.Encode(stored, doc.BOW, new(codec.Scratch))
		doc.BOW = make([]float16.Float16, len(doc.BOW))
		tokens.Decode(doc.BOW, stored, new(codec.Scratch))
		decoded[id] = doc
	}
	return decoded
}

// SameDoc reports whether two documents have the same ids and values.
func SameDoc(a, b base.Document) bool {
	return a.ID == b.ID && a.Name == b.Name && slices.Equal(a.CLS, b.CLS) && slices.Equal(a.BOW, b.BOW)
}

// Compare returns nil if every view of the snapshot agrees with c, and Verify finds nothing. In an
// encoding, each document must be c's after exactly one rounding.
func (c Contents) Compare(t testing.TB, s *store.Store) error {
	c = c.DecodedBy(s.Manifest.Encoding, s.Manifest.Shape)
	var ids []int64
	var tokens int64
	for id, err := range s.IDs() {
		if err != nil {
			return err
		}
		doc, err := s.Get(id)
		if err != nil || !SameDoc(doc, c[id]) {
			return errors.Join(fmt.Errorf("document %d is wrong", id), err)
		}
		if object, err := s.Metadata(id); object != cmp.Or(c[id].Metadata, metadata.Empty) {
			return errors.Join(fmt.Errorf("document %d has the metadata %s", id, object), err)
		}
		name, err := s.Name(id)
		if back, err2 := s.Resolve(name); err != nil || back != id {
			return errors.Join(fmt.Errorf("id %d has the name %q, which has id %d", id, name, back), err, err2)
		}
		ids, tokens = append(ids, id), tokens+int64(s.Info().Shape.Tokens(doc))
	}
	if !slices.Equal(ids, slices.Sorted(maps.Keys(c))) {
		return fmt.Errorf("the ids are %v", ids)
	}
	if info := s.Info(); info.Documents != int64(len(c)) || info.Tokens != tokens {
		return fmt.Errorf("%+v, want %d documents and %d tokens", info, len(c), tokens)
	}
	damage, err := s.Verify(t.Context(), nil)
	if len(damage) > 0 {
		return fmt.Errorf("damage: %v", damage)
	}
	return err
}

// In is compare for the latest commit in dir. A nil c stands for no store at all.
func (c Contents) In(t testing.TB, dir string) error {
	s, err := store.Open(dir)
	if c == nil && errors.Is(err, base.ErrNotStore) {
		return nil
	}
	if err != nil {
		return err
	}
	defer s.Close()
	return c.Compare(t, s)
}

package index

import (
	"context"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// conversionTo returns the encoding that a compaction is to convert a store to, or nil if it is to
// keep the one that it has.
func conversionTo(wanted Encoding, m manifest) (*encodingMeta, error) {
	if wanted == "" || wanted == m.Encoding.name() {
		return nil, nil
	}
	encoding, err := newEncodingMeta(wanted, m.Shape)
	if err == nil && m.Encoding != nil {
		err = invalid.Errorf("the store is in %s, and only fp16 can be converted, so that nothing is rounded twice; pack the original vectors as %s",
			m.Encoding.Name, wanted)
	}
	return encoding, err
}

// convertLatecomers finishes a conversion under the lock. It converts the segments from the given
// one on, which writers have committed in fp16 since the compaction began.
func (t *transaction) convertLatecomers(ctx context.Context, encoding *encodingMeta, from int) error {
	t.manifest.Encoding = encoding
	if from == len(t.manifest.Segments) {
		return nil
	}
	return t.rewriteFrom(ctx, rewrite{source: t.base, from: from, convertTo: &t.manifest})
}

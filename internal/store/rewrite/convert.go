package rewrite

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/loss"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/view"
)

// planConversion returns the encoding that a compaction is to convert the store to, with its centre
// and its measured recall. It returns nil if the store keeps the encoding that it has.
func planConversion(ctx context.Context, s *stack.Stack, opts CompactOptions) (*manifest.EncodingInfo, error) {
	m := s.Manifest
	if opts.Encoding == "" || opts.Encoding == m.Encoding.OrFP16() {
		return nil, nil
	}
	encoding, err := manifest.NewEncodingInfo(opts.Encoding, m.Shape)
	if err != nil {
		return nil, err
	}
	if m.Encoding != nil {
		return nil, invalid.Errorf("the store is in %s, and only fp16 can be converted, so that nothing is rounded twice; pack the original vectors as %s",
			m.Encoding.Name, opts.Encoding)
	}
	if err := m.CheckNotReplica(s.Path); err != nil {
		return nil, err
	}
	sample := loss.NewSample(m.Shape.BOW)
	if err := offerTo(ctx, s, sample); err != nil {
		return nil, err
	}
	encoding.Centre = view.Bytes(sample.Mean())
	if encoding.Recall, err = sample.Recall(ctx, encoding.Codec(m.Shape)); err != nil {
		return nil, err
	}
	refusal := segment.PoorRecallWarning(encoding)
	if encoding.Recall == 0 && m.Tokens > 0 && encoding.Name != manifest.EncodingInt8 {
		refusal = fmt.Errorf("%w is possible: measuring %s takes %d documents with tokens, and the store has fewer", base.ErrPoorRecall, encoding.Name, loss.MinDocuments)
	}
	if refusal != nil && !opts.Force {
		return nil, fmt.Errorf("%w; the store is unchanged, because a conversion cannot be undone (force it to convert anyway)", refusal)
	}
	return encoding, nil
}

// offerTo offers evenly spaced live documents to a sample.
func offerTo(ctx context.Context, s *stack.Stack, sample *loss.Sample) error {
	const offers = 2048 // several times what the sample keeps, since some have no tokens
	stride, skip := int(s.Manifest.Documents/offers)+1, 0
	for segment, g := range s.Segments {
		for ; skip < g.Table.Length; skip += stride {
			r, err := s.StoredAt(segment, skip)
			if err == nil && r.Place.Count() > 0 {
				var doc base.Document
				doc, err = s.Get(int64(r.Key))
				sample.Offer(doc.BOW)
			}
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
		}
		skip -= g.Table.Length
	}
	return nil
}

// EstimateRecall measures the encoding of a store whose commits were all too small to measure it. The
// original values are gone, so the decoded values stand in for them. These are encoded under another
// rotation, which rounds them as coarsely as the originals were rounded.
func EstimateRecall(ctx context.Context, t *commit.Transaction) error {
	encoding := t.Manifest.Encoding
	if encoding == nil || encoding.Recall != 0 || t.Base.Manifest.Documents < loss.MinDocuments {
		return nil
	}
	sample := loss.NewSample(t.Manifest.Shape.BOW)
	if offerTo(ctx, t.Base, sample) != nil {
		return ctx.Err() // damage must not stop the commit that may mend it
	}
	rotated := *encoding
	rotated.Seed++
	var err error
	encoding.Recall, err = sample.Recall(ctx, rotated.Codec(t.Manifest.Shape))
	if warning := segment.PoorRecallWarning(encoding); warning != nil {
		t.Warn(warning)
	}
	return err
}

// convertLatecomers finishes a conversion under the lock. It converts the segments that writers have
// committed in fp16 since the compaction began.
func convertLatecomers(ctx context.Context, t *commit.Transaction, encoding *manifest.EncodingInfo, from int) error {
	t.Manifest.Encoding = encoding
	if from == len(t.Manifest.Segments) {
		return nil
	}
	return rewriteFrom(ctx, t, rewrite{source: t.Base, from: from, convertTo: &t.Manifest})
}

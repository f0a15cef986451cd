package component

import (
	"context"

	"github.com/gdsembed/gdsembed/internal/store/catalog"
	"github.com/gdsembed/gdsembed/internal/store/metafile"
	"github.com/gdsembed/gdsembed/internal/store/segment"
)

// metadataFiles hold the objects that a segment's documents were put with.
var metadataFiles = Component{
	Name:  catalog.MetadataComponent,
	Write: func(ctx context.Context, j *Job) error { return writeMetadata(ctx, j, j.Metadata) },
	Merge: func(ctx context.Context, j *Job) error {
		merged := metafile.NewBuilder(j.Builder, catalog.MetadataComponent)
		defer merged.Close()
		if err := catalog.New(j.Source).MergeMetadata(ctx, j.From, j.To, j.Builder, merged); err != nil {
			return err
		}
		return writeMetadata(ctx, j, merged)
	},
	Verify: verifyMetadata,
	Advice: "; restore the file from a copy, or put its documents again with their metadata",
}

// updateFiles hold the new objects of documents whose records are in older segments.
var updateFiles = Component{
	Name:  catalog.UpdatesComponent,
	Write: func(ctx context.Context, j *Job) error { return j.Updates.Finish(ctx, nil) },
	Merge: func(ctx context.Context, j *Job) error {
		merged := metafile.NewBuilder(j.Builder, catalog.UpdatesComponent)
		defer merged.Close()
		if err := catalog.New(j.Source).MergeUpdates(ctx, j.From, j.To, merged); err != nil {
			return err
		}
		return merged.Finish(ctx, nil)
	},
	Verify: verifyMetadata,
	Advice: "; restore the file from a copy, or put the older documents again with their metadata and compact",
}

func writeMetadata(ctx context.Context, j *Job, objects *metafile.Builder) error {
	return objects.Finish(ctx, func(visit func(id int64) error) error {
		return j.Builder.Each(ctx, func(e segment.Entry) error { return visit(int64(e.Key)) })
	})
}

func verifyMetadata(v *Verifier, seg int, f *segment.File) error {
	return catalog.New(v.Stack).Verify(v.meter.Ctx, seg, f.Component)
}

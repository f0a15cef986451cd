package catalog

import (
	"cmp"
	"context"

	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/store/metafile"
	"github.com/gdsembed/gdsembed/internal/store/segment"
)

// MergeMetadata serves a merge of Segments[from:to]. For each record that the merge has kept, it adds the
// newest object that those segments have, which may come from an update.
func (c *Catalog) MergeMetadata(ctx context.Context, from, to int, kept *segment.Builder, into *metafile.Builder) error {
	if !Any(c.stack.Segments[from:to]) {
		return nil
	}
	return kept.Each(ctx, func(e segment.Entry) error {
		if e.Place == segment.Tombstone {
			return nil
		}
		object, err := c.objectIn(to, int64(e.Key))
		if err != nil || object == metadata.Empty {
			return err
		}
		return into.Add(int64(e.Key), []byte(object))
	})
}

// MergeUpdates serves a merge of Segments[from:to]. It adds the updates that must outlast the merge: for each
// live document whose record is in an older segment, the newest update.
func (c *Catalog) MergeUpdates(ctx context.Context, from, to int, into *metafile.Builder) error {
	for seg := from; seg < to && from > 0; seg++ {
		var r *reader
		err := c.stack.View(func() (err error) {
			r, err = c.open(seg, UpdatesComponent)
			return err
		})
		for row := 0; err == nil && r != nil && row < r.Rows; row++ {
			var id int64
			var object []byte
			err = c.stack.View(func() (err error) {
				id, object, err = c.lastingUpdate(r, row, from, seg, to)
				return cmp.Or(err, ctx.Err())
			})
			if err == nil && object != nil {
				err = into.Add(id, object)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// lastingUpdate returns a row of a segment's updates, or no object if a merge need not keep it. It runs under View.
func (c *Catalog) lastingUpdate(r *reader, row, from, seg, to int) (id int64, object []byte, err error) {
	if id, err = r.ID(row); err != nil {
		return 0, nil, err
	}
	holder, _, e, err := c.stack.Newest(len(c.stack.Segments), id)
	if err != nil || e.Place == segment.Tombstone || holder >= from {
		return 0, nil, err
	}
	if newer, _, err := c.findUpdate(id, seg+1, to); newer != nil || err != nil {
		return 0, nil, err
	}
	object, err = r.Object(row)
	return id, object, err
}

// Verify checks every page of a segment's file.
func (c *Catalog) Verify(ctx context.Context, seg int, component string) error {
	var r *reader
	err := c.stack.View(func() (err error) {
		r, err = c.open(seg, component)
		return err
	})
	for page := 0; err == nil && page < r.Pages(); page++ {
		err = c.stack.View(func() error { return cmp.Or(r.CheckPage(page), ctx.Err()) })
	}
	if err != nil {
		return err
	}
	return c.stack.View(func() error { // the footer was checked when the file was first used, which may be long ago
		_, err := metafile.Open(c.stack.Segments[seg].Files.Of(component))
		return err
	})
}

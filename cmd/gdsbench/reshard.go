package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/spf13/cobra"
)

func reshardCommand() *cobra.Command {
	var r resharding
	cmd := &cobra.Command{
		Use: "reshard STORE... --shards N --out DIR", Short: "Copy the documents of some stores into the shards of a new cluster: DIR/0, DIR/1 and so on",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, dirs []string) error {
			defer r.close()
			if err := cmp.Or(shard.Shard{Count: r.shards}.Check(), r.open(dirs)); err != nil {
				return err
			}
			for number := range r.shards {
				if err := r.makeShard(cmd, shard.Shard{Number: number, Count: r.shards}); err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().IntVar(&r.shards, "shards", 0, "the number of shards to make")
	cmd.Flags().StringVar(&r.out, "out", "", "the folder to make the shards in")
	orderFlag(cmd, &r.options.Order)
	encodingFlag(cmd, &r.options.Encoding, "how to keep token vectors")
	require(cmd, "shards", "out")
	return cmd
}

type resharding struct {
	shards   int
	out      string
	options  index.WriteOptions
	stores   []*index.Store
	shape    index.Shape
	total    int64
	sketched bool
}

func (r *resharding) open(dirs []string) error {
	for _, dir := range dirs {
		store, err := index.Open(dir)
		if err != nil {
			return err
		}
		r.stores = append(r.stores, store)
		info, first := store.Info(), r.stores[0].Info()
		if info.Shape != first.Shape || info.Named != first.Named || info.Model != first.Model {
			return fmt.Errorf("%s and %s differ in their widths, kind of id or model", dirs[0], dir)
		}
		if info.Encoding != index.EncodingFP16 && r.options.Encoding == "" {
			return fmt.Errorf("%s is in %s, and encoding its decoded tokens again loses precision: run pack --shard on the original vectors, or choose an --encoding (fp16 loses nothing more)", dir, info.Encoding)
		}
		r.shape, r.options.Named, r.options.Model = info.Shape, info.Named, info.Model
		r.total += info.Documents
		r.sketched = r.sketched || info.HasSketch()
	}
	return r.checkClustersAreWhole(dirs)
}

// checkClustersAreWhole fails unless each cluster that a store belongs to has exactly one store for each shard.
func (r *resharding) checkClustersAreWhole(dirs []string) error {
	given := map[shard.Log]string{} // by the cluster and the shard alone
	for i, store := range r.stores {
		log, inCluster := shard.ParseLog(store.Info().Position.Log)
		place := shard.Log{Cluster: log.Cluster, Shard: log.Shard}
		if other, twice := given[place]; twice {
			return fmt.Errorf("%s and %s are both shard %v of the cluster %s: give one replica of each shard", other, dirs[i], log.Shard, log.Cluster)
		} else if inCluster {
			given[place] = dirs[i]
		}
	}
	for place := range given {
		for number := range place.Shard.Count {
			if place.Shard.Number = number; given[place] == "" {
				return fmt.Errorf("shard %v of the cluster %s is missing: give one replica of each shard, or run gdsbench detach on the stores to go on without it", place.Shard, place.Cluster)
			}
		}
	}
	return nil
}

func (r *resharding) close() {
	for _, store := range r.stores {
		_ = store.Close() // it was only read
	}
}

// makeShard looks at every id, and reads only the shard's own documents. So memory does not grow with the
// number of shards.
func (r *resharding) makeShard(cmd *cobra.Command, own shard.Shard) error {
	dir := filepath.Join(r.out, strconv.Itoa(own.Number))
	if err := os.MkdirAll(r.out, 0o777); err != nil {
		return err
	}
	w, err := index.Create(dir, r.shape, r.options)
	if err != nil {
		return err
	}
	defer func() { _ = w.Abort() }() // the first error is the one to report
	err = withProgress(cmd, "writing shard "+own.String(), func(progress func(done, total int64)) error {
		if err := r.copyDocuments(cmd.Context(), w, own, progress); err != nil {
			return err
		}
		return w.Commit(cmd.Context())
	})
	if duplicate, ok := errors.AsType[*index.DuplicateError](err); ok {
		return fmt.Errorf("two of the stores have the document %s: give one replica of each shard", cmp.Or(duplicate.Name, fmt.Sprint(duplicate.ID)))
	}
	for _, warning := range w.Warnings() {
		warn(cmd, warning)
	}
	if err == nil && r.sketched {
		err = buildSketch(cmd, dir, "", gds.SketchOptions{})
	}
	if err != nil {
		return err
	}
	return inspect(cmd, dir)
}

func (r *resharding) copyDocuments(ctx context.Context, w *index.Writer, own shard.Shard, progress func(done, total int64)) error {
	var done int64
	for _, store := range r.stores {
		hasMetadata := store.Info().MetadataBytes > 0
		for id, err := range store.IDs() {
			name, nameErr := store.Name(id)
			if err := cmp.Or(err, nameErr, ctx.Err()); err != nil {
				return err
			}
			if done++; !own.Has(name) {
				continue
			}
			doc, err := store.Get(id)
			if err == nil && hasMetadata {
				doc.Metadata, err = store.Metadata(id)
			}
			if err != nil {
				return err
			}
			if err := w.Put(doc); err != nil {
				return err
			}
			progress(done, r.total)
		}
	}
	return nil
}

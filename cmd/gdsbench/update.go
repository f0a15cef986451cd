package main

import (
	"errors"
	"fmt"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/spf13/cobra"
)

func putCommand() *cobra.Command {
	cmd, _ := importCommand("put STORE", "Insert or replace documents, in one commit", importer.Put)
	return cmd
}

func deleteCommand() *cobra.Command {
	var list string
	cmd := writeCommand("delete STORE --ids FILE", "Delete documents, in one commit", "deleting",
		func(cmd *cobra.Command, dir string, _ func(done, total int64)) error {
			w, err := index.Begin(dir)
			if err != nil {
				return err
			}
			ids, err := listIDs(dir, list)
			for i := 0; i < len(ids) && err == nil; i++ {
				if err = w.Delete(ids[i]); err != nil {
					err = fmt.Errorf("%s: %w", list, err)
				}
			}
			if err != nil {
				return errors.Join(err, w.Abort())
			}
			return w.Commit(cmd.Context())
		})
	cmd.Flags().StringVar(&list, "ids", "", "the ids to delete, one a line")
	require(cmd, "ids")
	return cmd
}

// listIDs returns the ids that a file names, or with no file all of the store's.
func listIDs(dir, list string) (ids []int64, err error) {
	store, err := index.Open(dir)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	if list == "" {
		for id, err := range store.IDs() {
			if err != nil {
				return nil, err
			}
			ids = append(ids, id)
		}
		return ids, nil
	}
	names, err := textio.ReadIDs(list)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		id, err := store.Resolve(name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", list, err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func compactCommand() *cobra.Command {
	var (
		options  index.CompactOptions
		clusters string
	)
	cmd := writeCommand("compact STORE", "Reclaim the space of replaced and deleted documents", "compacting",
		func(cmd *cobra.Command, dir string, progress func(done, total int64)) (err error) {
			if options.Progress = progress; clusters != "" {
				if options.Cluster, err = importer.Clusters(dir, clusters); err != nil {
					return err
				}
			}
			return index.Compact(cmd.Context(), dir, options)
		})
	orderFlag(cmd, &options.Order)
	cmd.Flags().StringVar(&clusters, "clusters", "", "a cluster number for each document, in the order that get writes them")
	cmd.Flags().Var((*size)(&options.BytesPerSecond), "rate", "the most to rewrite each second, such as 200MiB")
	return cmd
}

package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/gdsembed/gdsembed/cmd/internal/cli"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/spf13/cobra"
)

// waitFlag declares how long a command that writes waits for another writer.
func waitFlag(cmd *cobra.Command, wait *time.Duration) {
	*wait = time.Minute
	cmd.Flags().Func("wait", "the longest `duration` to wait for another writer; 0 fails at once (default 1m)", func(text string) (err error) {
		if *wait, err = time.ParseDuration(text); *wait == 0 {
			*wait = index.NoWait
		}
		return err
	})
}

func putCommand() *cobra.Command {
	cmd, in := importCommand("put STORE", "Insert or replace documents, in one commit", importer.Put, retrainFlag)
	waitFlag(cmd, &in.options.Wait)
	expectModelFlag(cmd, &in.options.Model)
	cmd.Flags().Var(optionOf(&in.options.Replace), "replace", "in the same commit, delete the other documents whose metadata matches this filter")
	return cmd
}

func deleteCommand() *cobra.Command {
	var (
		list     string
		mutation gds.Mutation
		// A delete reads no vectors, so it needs neither a GPU nor a fast transport.
		options = gds.Options{Device: "cpu", IO: "pread", ManualRetraining: true}
	)
	cmd := writeCommand("delete STORE --ids FILE | --where JSON", "Delete documents, in one commit", "deleting",
		func(cmd *cobra.Command, dir string, _ func(done, total int64)) (err error) {
			if mutation.DeleteWhere == nil {
				if mutation.Deletes.Names, err = textio.ReadIDs(list); err != nil {
					return err
				}
			}
			options.Logger = warningLog(cmd)
			return withEngine(dir, options, func(engine *gds.Engine) error {
				_, err := engine.Apply(cmd.Context(), &mutation)
				return blameList(list, err)
			})
		})
	cmd.Flags().StringVar(&list, "ids", "", "a file of the ids to delete")
	cmd.Flags().BoolVar(&mutation.SkipMissing, "skip-missing", false, "ignore ids that the store lacks")
	waitFlag(cmd, &options.WriteWait)
	cmd.Flags().Var(optionOf(&mutation.DeleteWhere), "where", "delete the documents whose metadata matches this filter")
	cmd.MarkFlagsOneRequired("ids", "where")
	cmd.MarkFlagsMutuallyExclusive("ids", "where")
	return cmd
}

func labelCommand() *cobra.Command {
	var (
		model   string
		options index.BeginOptions
	)
	cmd := writeCommand("label STORE --model NAME", "Record the model of a store that names none", "labelling",
		func(cmd *cobra.Command, dir string, _ func(done, total int64)) error {
			w, err := index.BeginWith(cmd.Context(), dir, options)
			if err != nil {
				return err
			}
			if err := w.SetModel(model); err != nil {
				return errors.Join(err, w.Abort())
			}
			return w.Commit(cmd.Context())
		})
	recordModelFlag(cmd, &model)
	waitFlag(cmd, &options.Wait)
	require(cmd, "model")
	return cmd
}

func snapshotCommand() *cobra.Command {
	return &cobra.Command{
		Use: "snapshot STORE DEST", Short: "Copy a store's latest commit, while writers go on", Args: cobra.ExactArgs(2),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, args []string) error {
			store, err := index.Open(args[0])
			if err != nil {
				return err
			}
			defer store.Close()
			err = withProgress(cmd, "copying", func(progress func(done, total int64)) error { return store.CopyTo(cmd.Context(), args[1], progress) })
			if err != nil {
				return err
			}
			return inspect(cmd, args[1])
		},
	}
}

func compactCommand() *cobra.Command {
	var (
		options  index.CompactOptions
		clusters string
	)
	cmd := writeCommand("compact STORE", "Reclaim the space of replaced and deleted documents", "compacting",
		func(cmd *cobra.Command, dir string, progress func(done, total int64)) (err error) {
			options.Progress = progress
			options.Warn = warner(cmd)
			if clusters != "" {
				if options.Cluster, err = importer.Clusters(dir, clusters); err != nil {
					return err
				}
			}
			if err = index.Compact(cmd.Context(), dir, options); errors.Is(err, index.ErrPoorRecall) {
				return fmt.Errorf("%w; the flag is --force", err)
			}
			return err
		})
	orderFlag(cmd, &options.Order)
	encodingFlag(cmd, &options.Encoding, "convert an fp16 store")
	cmd.Flags().BoolVar(&options.Force, "force", false, "convert even if the encoding loses much recall, or if the store is too small to measure the loss")
	waitFlag(cmd, &options.Wait)
	cmd.Flags().StringVar(&clusters, "clusters", "", "a cluster number for each document, in the order that get writes them")
	cmd.Flags().Var((*cli.Size)(&options.BytesPerSecond), "rate", "the most bytes to rewrite each second, such as 200MiB")
	return cmd
}

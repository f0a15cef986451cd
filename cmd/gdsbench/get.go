package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/export"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/report"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/spf13/cobra"
)

func getCommand() *cobra.Command {
	var (
		list, out string
		options   export.Options
	)
	cmd := engineCommand("get STORE --out DIR", "Write documents as cls.npy, bow.npy, lengths.npy, ids.txt and metadata.jsonl", func(cmd *cobra.Command, _ string, engine *gds.Engine) (err error) {
		var keys gds.Keys
		if list == "" {
			keys, err = allKeys(cmd.Context(), engine)
		} else {
			keys.Names, err = textio.ReadIDs(list)
		}
		if err != nil {
			return err
		}
		err = withProgress(cmd, "reading", func(progress func(done, total int64)) error {
			options.Progress, options.Warn = progress, warner(cmd)
			return export.Write(cmd.Context(), engine, keys, out, options)
		})
		if err != nil {
			return blameList(list, err)
		}
		info := engine.Info()
		return printResult(cmd, map[string]any{"documents": keys.Len(), "out": out, "device": info.Device, "io": info.IO},
			report.Table{fmt.Sprintf("wrote %d documents to %s, through %s on %s", keys.Len(), out, info.IO, info.Device)})
	})
	cmd.Flags().StringVar(&list, "ids", "", "a file of the ids to read (default: the whole store)")
	cmd.Flags().StringVar(&out, "out", "", "the folder to write to")
	cmd.Flags().BoolVar(&options.Padded, "padded", false, "write BOW as [documents, longest, width]")
	forceFlag(cmd, &options.Force)
	require(cmd, "out")
	return cmd
}

// blameList adds the path of a list of ids to an error about an unknown id.
func blameList(path string, err error) error {
	if path != "" && errors.Is(err, gds.ErrNotFound) {
		return fmt.Errorf("%s: %w", path, err)
	}
	return err
}

// allKeys lists the store's documents.
func allKeys(ctx context.Context, engine *gds.Engine) (keys gds.Keys, _ error) {
	for key, err := range engine.IDs(ctx, nil) {
		if err != nil {
			return keys, err
		}
		keys.Append(key)
	}
	return keys, nil
}

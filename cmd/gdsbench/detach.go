package main

import (
	"errors"
	"fmt"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/spf13/cobra"
)

func detachCommand() *cobra.Command {
	var options index.BeginOptions
	cmd := writeCommand("detach STORE", "Take a replica's store out of its cluster, so that it can be written directly or start another cluster", "detaching",
		func(cmd *cobra.Command, dir string, _ func(done, total int64)) error {
			w, err := index.BeginWith(cmd.Context(), dir, options)
			if err != nil {
				return err
			}
			if _, inCluster := shard.ParseLog(w.Position().Log); !inCluster {
				return errors.Join(fmt.Errorf("%s is not in a cluster", dir), w.Abort())
			}
			if err := w.SetPosition(index.Position{}); err != nil {
				return errors.Join(err, w.Abort())
			}
			return w.Commit(cmd.Context())
		})
	waitFlag(cmd, &options.Wait)
	return cmd
}

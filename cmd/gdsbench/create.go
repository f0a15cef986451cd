package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer"
	"github.com/gdsembed/gdsembed/internal/synth"
	"github.com/spf13/cobra"
)

// writeCommand is a command that changes a store, and then describes it.
func writeCommand(use, short, doing string, write func(cmd *cobra.Command, dir string, progress func(done, total int64)) error) *cobra.Command {
	return storeCommand(use, short, func(cmd *cobra.Command, dir string) error {
		if err := withProgress(cmd, doing, func(progress func(done, total int64)) error { return write(cmd, dir, progress) }); err != nil {
			return err
		}
		return inspect(cmd, dir)
	})
}

func genCommand() *cobra.Command {
	var (
		shape     string
		documents int64
		seed      uint64
		topics    int
		layout    index.Order
	)
	cmd := writeCommand("gen STORE --shape NAME --docs N", "Make a store of random documents", "generating",
		func(cmd *cobra.Command, dir string, progress func(done, total int64)) error {
			profile, err := synth.Lookup(shape)
			if err != nil {
				return err
			}
			if profile.Topics = topics; topics < 0 {
				return fmt.Errorf("--topics is %d, and cannot be negative", topics)
			}
			return profile.Store(cmd.Context(), dir, seed, documents, layout, progress)
		})
	f := cmd.Flags()
	f.StringVar(&shape, "shape", "colberter", strings.Join(synth.Names(), ", "))
	f.Var((*count)(&documents), "docs", "how many documents, such as 5000 or 1M")
	f.Uint64Var(&seed, "seed", 1, "the same seed gives the same documents")
	f.IntVar(&topics, "topics", 0, "draw the vectors round so many centres")
	orderFlag(cmd, &layout)
	complete(cmd, "shape", synth.Names()...)
	require(cmd, "docs")
	return cmd
}

// inputs are the flags that say where embeddings are.
type inputs struct {
	arrays  importer.Arrays
	parquet importer.Parquet
	options importer.Options
}

func (in *inputs) declare(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&in.arrays.CLS, "cls", "", "CLS vectors: a file, FILE:NAME, or a folder of numbered shards")
	f.StringVar(&in.arrays.BOW, "bow", "", "token vectors, packed or padded")
	f.StringVar(&in.arrays.Lengths, "lengths", "", "token counts (default: N.json beside each N.npy of --bow)")
	f.StringVar(&in.arrays.IDs, "ids", "", "document ids, numbers or strings (default: from 0)")
	f.StringVar(&in.parquet.Path, "parquet", "", "a Parquet file or folder, in place of the above")
	f.StringVar(&in.parquet.CLSColumn, "cls-column", "", `its column of CLS vectors (default "cls")`)
	f.StringVar(&in.parquet.BOWColumn, "bow-column", "", `its column of token vectors (default "bow")`)
	f.StringVar(&in.parquet.IDColumn, "id-column", "", `its column of ids (default "id")`)
	f.StringVar(&in.options.Clusters, "clusters", "", "a cluster number for each document, such as its IVF list")
}

func (in *inputs) open() (*importer.Source, error) {
	switch arrays, parquet := in.arrays != (importer.Arrays{}), in.parquet != (importer.Parquet{}); {
	case arrays && !parquet:
		return importer.OpenArrays(in.arrays)
	case in.parquet.Path != "" && !arrays:
		return importer.OpenParquet(in.parquet)
	}
	return nil, errors.New("give either arrays (--cls, --bow, --lengths, --ids) or a table (--parquet and its columns)")
}

func importCommand(use, short string, write func(context.Context, string, *importer.Source, importer.Options) error) (*cobra.Command, *inputs) {
	in := &inputs{}
	cmd := writeCommand(use, short, "writing", func(cmd *cobra.Command, dir string, progress func(done, total int64)) error {
		source, err := in.open()
		if err != nil {
			return err
		}
		defer source.Close()
		in.options.Progress = progress
		return write(cmd.Context(), dir, source, in.options)
	})
	in.declare(cmd)
	return cmd, in
}

func packCommand() *cobra.Command {
	cmd, in := importCommand("pack STORE", "Make a store from .npy, .npz, safetensors or Parquet files", importer.Pack)
	orderFlag(cmd, &in.options.Order)
	return cmd
}

func adoptCommand() *cobra.Command {
	var options index.AdoptOptions
	cmd := writeCommand("adopt STORE --espn-data FILE --espn-offsets FILE", "Make a store that reads an ESPN data file in place", "checksumming",
		func(cmd *cobra.Command, dir string, progress func(done, total int64)) error {
			options.Progress = progress
			return index.Adopt(cmd.Context(), dir, options)
		})
	f := cmd.Flags()
	f.StringVar(&options.Data, "espn-data", "", "the file of records")
	f.StringVar(&options.Offsets, "espn-offsets", "", "its JSON offsets")
	f.IntVar(&options.Shape.CLS, "cls-dim", 128, "the CLS width")
	f.IntVar(&options.Shape.BOW, "bow-dim", 32, "the token width")
	require(cmd, "espn-data", "espn-offsets")
	return cmd
}

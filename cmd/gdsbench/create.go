package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/internal/synth"
	"github.com/spf13/cobra"
)

// afterWrite is a step that follows a command's change to a store.
type afterWrite func(cmd *cobra.Command, dir string) error

// writeCommand is a command that changes a store, and then describes it. Each of the steps declares its own
// flags, and returns the work to do between the change and the description.
func writeCommand(use, short, doing string, write func(cmd *cobra.Command, dir string, progress func(done, total int64)) error, steps ...func(*cobra.Command) afterWrite) *cobra.Command {
	var after []afterWrite
	cmd := storeCommand(use, short, func(cmd *cobra.Command, dir string) error {
		if err := withProgress(cmd, doing, func(progress func(done, total int64)) error { return write(cmd, dir, progress) }); err != nil {
			return err
		}
		for _, step := range after {
			if err := step(cmd, dir); err != nil {
				return err
			}
		}
		return inspect(cmd, dir)
	})
	for _, declare := range steps {
		after = append(after, declare(cmd))
	}
	return cmd
}

func genCommand() *cobra.Command {
	var (
		shape     string
		documents int64
		seed      uint64
		topics    int
		words     int64
		options   index.WriteOptions
	)
	cmd := writeCommand("gen STORE --shape NAME --docs N", "Make a store of random documents", "generating",
		func(cmd *cobra.Command, dir string, progress func(done, total int64)) error {
			profile, err := synth.Lookup(shape)
			if err != nil {
				return err
			}
			profile.Topics, profile.Words = topics, words
			if topics < 0 {
				return fmt.Errorf("--topics is %d, and cannot be negative", topics)
			}
			return profile.Store(cmd.Context(), dir, seed, documents, options, progress)
		}, sketchFlag)
	f := cmd.Flags()
	f.StringVar(&shape, "shape", "colberter", strings.Join(synth.Names(), ", "))
	f.Var((*count)(&documents), "docs", "the number of documents, such as 5000 or 1M")
	f.Uint64Var(&seed, "seed", 1, "the same seed gives the same documents")
	f.IntVar(&topics, "topics", 0, "the number of centres to draw the vectors around")
	f.Var((*count)(&words), "words", "the number of words to draw tokens around; as in real text, some are common and some rare")
	orderFlag(cmd, &options.Order)
	encodingFlag(cmd, &options.Encoding, "how to keep token vectors")
	complete(cmd, "shape", synth.Names()...)
	require(cmd, "docs")
	return cmd
}

func importCommand(use, short string, write func(context.Context, string, *importer.Source, importer.Options) error, step func(*cobra.Command) afterWrite) (*cobra.Command, *inputs) {
	in := &inputs{}
	cmd := writeCommand(use, short, "writing", func(cmd *cobra.Command, dir string, progress func(done, total int64)) error {
		source, err := in.open()
		if err != nil {
			return err
		}
		defer source.Close()
		in.options.Progress = progress
		in.options.Warn = warner(cmd)
		return write(cmd.Context(), dir, source, in.options)
	}, step)
	in.declare(cmd)
	return cmd, in
}

func packCommand() *cobra.Command {
	cmd, in := importCommand("pack STORE", "Make a store from .npy, .npz, safetensors, Parquet, Arrow or a FastPlaid index", importer.Pack, sketchFlag)
	orderFlag(cmd, &in.options.Order)
	encodingFlag(cmd, &in.options.Encoding, "how to keep token vectors")
	recordModelFlag(cmd, &in.options.Model)
	cmd.Flags().Func("shard", "keep only the documents of one shard of a cluster: `I/N`, counting from 0", func(text string) error {
		own, err := shard.Parse(text)
		in.options.Keep = own.Has
		return err
	})
	return cmd
}

func adoptCommand() *cobra.Command {
	var options index.AdoptOptions
	cmd := writeCommand("adopt STORE --espn-data FILE --espn-offsets FILE", "Make a store that reads an ESPN data file in place", "checksumming",
		func(cmd *cobra.Command, dir string, progress func(done, total int64)) error {
			options.Progress = progress
			return index.Adopt(cmd.Context(), dir, options)
		}, sketchFlag)
	f := cmd.Flags()
	f.StringVar(&options.Data, "espn-data", "", "the file of records")
	f.StringVar(&options.Offsets, "espn-offsets", "", "its JSON offsets")
	f.IntVar(&options.Shape.CLS, "cls-dim", 128, "the CLS width")
	f.IntVar(&options.Shape.BOW, "bow-dim", 32, "the token width")
	recordModelFlag(cmd, &options.Model)
	require(cmd, "espn-data", "espn-offsets")
	return cmd
}

package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/cmd/internal/cli"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/spf13/cobra"
)

var transports = []string{"auto", "cufile", "uring", "pread"}

// storeCommand is a command whose one argument is a store.
func storeCommand(use, short string, run func(cmd *cobra.Command, dir string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("expected one store, and got %d: %s", len(args), cmd.UseLine())
			}
			return nil
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE:              func(cmd *cobra.Command, args []string) error { return run(cmd, args[0]) },
	}
}

// engineCommand is a command that reads a store through an engine. All its reads see one commit.
func engineCommand(use, short string, run func(cmd *cobra.Command, dir string, engine *gds.Engine) error) *cobra.Command {
	options := gds.Options{ManualRefresh: true, ManualRetraining: true}
	cmd := storeCommand(use, short, func(cmd *cobra.Command, dir string) error {
		return withEngine(dir, options, func(engine *gds.Engine) error { return run(cmd, dir, engine) })
	})
	engineFlags(cmd, &options)
	ioFlag(cmd, &options.IO)
	return cmd
}

func withEngine(dir string, options gds.Options, use func(*gds.Engine) error) error {
	engine, err := gds.Open(dir, options)
	if err != nil {
		return err
	}
	return errors.Join(use(engine), engine.Close())
}

// must is for mistakes in the flags' declarations, which any run would show.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func require(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		must(cmd.MarkFlagRequired(flag))
	}
}

func complete(cmd *cobra.Command, flag string, choices ...string) {
	must(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}

func deviceFlag(cmd *cobra.Command, device *string) {
	cmd.Flags().StringVar(device, "device", "auto", "auto, cpu or cuda:N")
	complete(cmd, "device", "auto", "cpu", "cuda:0")
}

// engineFlags declares the flags of commands that read, apart from --io.
func engineFlags(cmd *cobra.Command, o *gds.Options) {
	deviceFlag(cmd, &o.Device)
	expectModelFlag(cmd, &o.Model)
	cli.EngineFlags(cmd.Flags(), o)
}

func encodingFlag(cmd *cobra.Command, encoding *index.Encoding, purpose string) {
	cmd.Flags().StringVar((*string)(encoding), "encoding", "", purpose+": "+strings.Join(codec.Names(), ", "))
	complete(cmd, "encoding", codec.Names()...)
}

func recordModelFlag(cmd *cobra.Command, model *string) {
	cmd.Flags().StringVar(model, "model", "", "record the name of the model that made the vectors")
}

func expectModelFlag(cmd *cobra.Command, model *string) {
	cmd.Flags().StringVar(model, "model", "", "refuse a store that does not record this model's name")
}

func forceFlag(cmd *cobra.Command, force *bool) {
	cmd.Flags().BoolVar(force, "force", false, "overwrite files that gdsbench did not write")
}

func ioFlag(cmd *cobra.Command, io *string) {
	cmd.Flags().StringVar(io, "io", "auto", strings.Join(transports, ", "))
	complete(cmd, "io", transports...)
}

// count is a flag for a whole number, which may have a suffix as in 10M.
type count int64

func (c *count) Type() string   { return "count" }
func (c *count) String() string { return strconv.FormatInt(int64(*c), 10) }

func (c *count) Set(text string) error {
	if (*cli.Size)(c).Set(text) != nil {
		return fmt.Errorf("%q is not a count such as 5000 or 10M", text)
	}
	return nil
}

// order is a flag for an index.Order.
type order index.Order

var orders = []string{index.OrderGiven: "given", index.OrderCluster: "cluster"}

func (o *order) Type() string   { return "order" }
func (o *order) String() string { return orders[*o] }

func (o *order) Set(text string) error {
	if !slices.Contains(orders, text) {
		return fmt.Errorf("use %s", strings.Join(orders, " or "))
	}
	*o = order(slices.Index(orders, text))
	return nil
}

func orderFlag(cmd *cobra.Command, o *index.Order) {
	cmd.Flags().Var((*order)(o), "order", "given, or cluster: similar documents side by side, for fewer reads")
	complete(cmd, "order", orders...)
}

func queriesFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "queries", "", "a folder with the queries' cls.npy, bow.npy, lengths.npy and ids.txt")
}

// runFile is a first stage's run, as --candidates and --best describe it.
type runFile struct {
	path string
	best textio.Best
}

func (r *runFile) declare(cmd *cobra.Command, usage string) {
	cmd.Flags().StringVar(&r.path, "candidates", "", usage)
	cmd.Flags().Func("best", "`highest` if the numbers of --candidates are scores, or lowest if they are ranks or distances (default: told from the file)", func(text string) error {
		if r.best = textio.Best(text); r.best != textio.Highest && r.best != textio.Lowest {
			return fmt.Errorf("use %s or %s", textio.Highest, textio.Lowest)
		}
		return nil
	})
	complete(cmd, "best", string(textio.Highest), string(textio.Lowest))
}

func (r *runFile) read() ([]textio.Candidates, error) { return textio.ReadRun(r.path, r.best) }

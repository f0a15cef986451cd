package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/report"
	"github.com/spf13/cobra"
)

var transports = []string{"auto", "cufile", "uring", "pread"}

// storeCommand is a command whose one argument is a store.
func storeCommand(use, short string, run func(cmd *cobra.Command, dir string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("%d stores given, and one is needed: %s", len(args), cmd.UseLine())
			}
			return nil
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE:              func(cmd *cobra.Command, args []string) error { return run(cmd, args[0]) },
	}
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
	o.ArenaBytes, o.MergeGap = 64<<20, new(int64(12<<10))
	deviceFlag(cmd, &o.Device)
	f := cmd.Flags()
	f.BoolVar(&o.Buffered, "buffered", false, "read through the page cache")
	f.Var((*size)(&o.CacheBytes), "cache", "keep so much of the store in the device's memory, such as 2GiB")
	f.Var((*size)(&o.ArenaBytes), "arena", "staging memory")
	f.Var((*size)(o.MergeGap), "gap", "the longest gap to read through, to save a read")
	f.IntVar(&o.Depth, "io-depth", 0, "the most reads in flight (default: 1024, or 4096 if buffered)")
	f.IntVar(&o.Queues, "queues", 0, "threads that submit reads (default: to suit the transport)")
	f.IntVar(&o.Workers, "workers", 0, "workers that verify, split and score (default: to suit the device)")
	f.IntSliceVar(&o.CPUs, "cpus", nil, "pin the workers to these CPUs")
}

func ioFlag(cmd *cobra.Command, io *string) {
	cmd.Flags().StringVar(io, "io", "auto", strings.Join(transports, ", "))
	complete(cmd, "io", transports...)
}

// size is a flag for a number of bytes.
type size int64

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	if *s == 0 {
		return "0"
	}
	return report.Bytes(int64(*s))
}

func (s *size) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size such as 512MiB", text)
	}
	*s = size(n)
	return nil
}

// count is a flag for a whole number, which may have a suffix as in 10M.
type count int64

func (c *count) Type() string   { return "count" }
func (c *count) String() string { return strconv.FormatInt(int64(*c), 10) }

func (c *count) Set(text string) error {
	if (*size)(c).Set(text) != nil {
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

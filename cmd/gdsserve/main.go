// Command gdsserve serves a gdsembed store over gRPC, Connect and plain JSON. docs/deployment.md is its manual.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/gdsembed/gdsembed/cmd/internal/cli"
	"github.com/gdsembed/gdsembed/server"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func main() {
	addSpareThreads()
	defer runtime.KeepAlive(heapPadding())
	if err := rootCommand().ExecuteContext(cli.UntilSignal()); err != nil {
		fmt.Fprintln(os.Stderr, "gdsserve:", err)
		os.Exit(1)
	}
}

type settings struct {
	server.Options
	replica                       server.Replica
	root                          string
	address                       string
	readTokenFile, writeTokenFile string
	certificateFile, keyFile      string
	logLevel                      slog.Level
}

func rootCommand() *cobra.Command {
	s := settings{Options: server.Options{MemoryBytes: 192 << 20, CompactionRate: 64 << 20}}
	cmd := &cobra.Command{
		Use: "gdsserve STORE | --root DIR", Short: "Serve a store, or a folder of stores, over gRPC, Connect and plain JSON",
		Version: cli.Version, Args: s.checkArguments, SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: refuseEmptyFlags,
		RunE:              func(cmd *cobra.Command, args []string) error { return s.serve(cmd.Context(), args) },
	}
	f := cmd.Flags()
	f.StringVar(&s.root, "root", "", "serve each store in this `folder` as a collection, in place of STORE")
	f.StringVar(&s.address, "listen", "127.0.0.1:8080", "the address to listen on")
	f.StringVar(&s.readTokenFile, "read-token-file", "", "a file of bearer tokens that may read, one on each line, which SIGHUP reads again; also from GDSEMBED_READ_TOKENS")
	f.StringVar(&s.writeTokenFile, "write-token-file", "", "a file of bearer tokens that may read and write; also from GDSEMBED_WRITE_TOKENS")
	f.BoolVar(&s.AllowAnonymous, "allow-anonymous", false, "listen beyond the loopback interface without tokens")
	f.StringSliceVar(&s.AllowedHosts, "allow-host", nil, "host `names` that a server without tokens answers to, besides localhost and its own address")
	f.StringVar(&s.certificateFile, "tls-cert", "", "the server's certificate chain, in PEM")
	f.StringVar(&s.keyFile, "tls-key", "", "the private key of --tls-cert, in PEM")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	f.BoolVar(&s.Engine.Create, "create", false, "make an empty store if there is none; the first put fixes its widths and its kind of id")
	f.BoolVar(&s.ReadOnly, "read-only", false, "refuse writes, and never compact or retrain")
	f.StringVar(&s.SnapshotDir, "snapshot-dir", "", "the folder that snapshots go under (default: refuse them)")
	f.DurationVar(&s.Timeout, "timeout", 10*time.Second, "the time limit for receiving a request, and then again for serving it")
	f.IntVar(&s.MaxRequests, "max-requests", 64, "how many reads are served at once; the limit for writes is four times this")
	f.Var((*cli.Size)(&s.MemoryBytes), "memory", "the memory for the requests that are being served")
	f.DurationVar(&s.DrainDelay, "drain-delay", 0, "how long to go on taking requests after SIGTERM, for a load balancer to notice")
	f.BoolVar(&s.ManualCompaction, "no-compact", false, "compact only when asked to")
	f.Var((*cli.Size)(&s.CompactionRate), "compact-rate", "how many bytes a compaction may rewrite each second")
	f.BoolVar(&s.Engine.ManualRetraining, "no-retrain", false, "never rebuild the sketch; run gdsbench sketch yourself")
	f.BoolVar(&s.NoRecallMonitor, "no-monitor", false, "do not compare a sample of the searches with exact scans, which takes up to 2% of the time")
	f.TextVar(&s.logLevel, "log-level", slog.LevelInfo, "debug (logs every request), info, warn or error")
	f.StringVar(&s.Engine.Device, "device", "auto", "auto, cpu or cuda:N")
	f.StringVar(&s.Engine.IO, "io", "auto", "auto, cufile, uring or pread")
	f.StringVar(&s.Engine.Model, "model", "", "refuse a store that does not record this model's name")
	cli.EngineFlags(f, &s.Engine)
	replicaFlags(cmd, &s.replica)
	cmd.AddCommand(statusCommand(), recoverCommand())
	return cmd
}

func (s *settings) checkArguments(cmd *cobra.Command, stores []string) error {
	switch hasRoot := cmd.Flags().Changed("root"); {
	case hasRoot && len(stores) == 0 && cmd.Flags().Changed("cluster"):
		return errors.New("a cluster serves one store, so --root cannot be used with --cluster; keep its tenants apart with filters")
	case hasRoot && len(stores) == 0, !hasRoot && len(stores) == 1:
		return nil
	}
	return errors.New("give either one STORE, or --root DIR")
}

// refuseEmptyFlags fails if a flag was given an empty value, as an unset shell variable gives. An empty
// value would turn off what the flag asks for, such as tokens, TLS or the check of the model.
func refuseEmptyFlags(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if list, isList := flag.Value.(pflag.SliceValue); isList && len(list.GetSlice()) == 0 ||
			flag.Value.Type() == "string" && strings.TrimSpace(flag.Value.String()) == "" {
			err = fmt.Errorf("--%s is empty; give it a value, or leave the flag out", flag.Name)
		}
	})
	return err
}

func (s *settings) serve(ctx context.Context, stores []string) (err error) {
	s.Engine.Logger = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: s.logLevel}))
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer close(hangups)
	defer signal.Stop(hangups)
	if s.ReadTokens, s.WriteTokens, err = s.readTokens(false); err != nil {
		return err
	}
	if s.certificateFile != "" {
		certificate, err := tls.LoadX509KeyPair(s.certificateFile, s.keyFile)
		if err != nil {
			return fmt.Errorf("the TLS certificate: %w", err)
		}
		s.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	if name, _, _ := net.SplitHostPort(s.address); name != "" { // net.Listen reports a bad address
		s.AllowedHosts = append(s.AllowedHosts, name)
	}
	var service *server.Server
	if s.root != "" {
		service, err = server.OpenRoot(s.root, s.Options)
	} else {
		service, err = s.open(ctx, stores[0])
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, service.Close()) }()
	go s.reloadTokens(service, hangups)
	listener, err := net.Listen("tcp", s.address)
	if err != nil {
		return err
	}
	return service.Serve(ctx, listener)
}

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
	"strings"
	"time"

	"github.com/gdsembed/gdsembed/cmd/internal/cli"
	"github.com/gdsembed/gdsembed/server"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func main() {
	if err := rootCommand().ExecuteContext(cli.UntilSignal()); err != nil {
		fmt.Fprintln(os.Stderr, "gdsserve:", err)
		os.Exit(1)
	}
}

type settings struct {
	server.Options
	replica                       server.Replica
	address                       string
	readTokenFile, writeTokenFile string
	certificateFile, keyFile      string
	logLevel                      slog.Level
}

func rootCommand() *cobra.Command {
	s := settings{Options: server.Options{MemoryBytes: 192 << 20, CompactionRate: 64 << 20}}
	cmd := &cobra.Command{
		Use: "gdsserve STORE", Short: "Serve a store over gRPC, Connect and plain JSON",
		Version: cli.Version, Args: cobra.ExactArgs(1), SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: refuseEmptyFlags,
		RunE:              func(cmd *cobra.Command, args []string) error { return s.serve(cmd.Context(), args[0]) },
	}
	f := cmd.Flags()
	f.StringVar(&s.address, "listen", "127.0.0.1:8080", "the address to listen on")
	f.StringVar(&s.readTokenFile, "read-token-file", "", "a file of bearer tokens that may read, one on each line; also from GDSEMBED_READ_TOKENS")
	f.StringVar(&s.writeTokenFile, "write-token-file", "", "a file of bearer tokens that may read and write; also from GDSEMBED_WRITE_TOKENS")
	f.BoolVar(&s.AllowAnonymous, "allow-anonymous", false, "listen beyond the loopback interface without tokens")
	f.StringSliceVar(&s.AllowedHosts, "allow-host", nil, "host `names` that a server without tokens answers to, besides localhost and its own address")
	f.StringVar(&s.certificateFile, "tls-cert", "", "the server's certificate chain, in PEM")
	f.StringVar(&s.keyFile, "tls-key", "", "the private key of --tls-cert, in PEM")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	f.BoolVar(&s.Engine.Create, "create", false, "make an empty store if there is none; the first put fixes its widths and its kind of id")
	f.BoolVar(&s.ReadOnly, "read-only", false, "refuse writes, and never compact")
	f.StringVar(&s.SnapshotDir, "snapshot-dir", "", "the folder that snapshots go under (default: refuse them)")
	f.DurationVar(&s.Timeout, "timeout", 10*time.Second, "the time limit for receiving a request, and then again for serving it")
	f.IntVar(&s.MaxRequests, "max-requests", 64, "how many reads are served at once; the limit for writes is four times this")
	f.Var((*cli.Size)(&s.MemoryBytes), "memory", "the memory for the requests that are being served")
	f.DurationVar(&s.DrainDelay, "drain-delay", 0, "how long to go on taking requests after SIGTERM, for a load balancer to notice")
	f.BoolVar(&s.ManualCompaction, "no-compact", false, "compact only when asked to")
	f.Var((*cli.Size)(&s.CompactionRate), "compact-rate", "how many bytes a compaction may rewrite each second")
	f.BoolVar(&s.Engine.ManualRetraining, "no-retrain", false, "never rebuild the sketch; run gdsbench sketch yourself")
	f.TextVar(&s.logLevel, "log-level", slog.LevelInfo, "debug (logs every request), info, warn or error")
	f.StringVar(&s.Engine.Device, "device", "auto", "auto, cpu or cuda:N")
	f.StringVar(&s.Engine.IO, "io", "auto", "auto, cufile, uring or pread")
	f.StringVar(&s.Engine.Model, "model", "", "refuse a store that does not record this model's name")
	cli.EngineFlags(f, &s.Engine)
	replicaFlags(cmd, &s.replica)
	cmd.AddCommand(statusCommand(), recoverCommand())
	return cmd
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

func (s *settings) serve(ctx context.Context, store string) (err error) {
	s.Engine.Logger = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: s.logLevel}))
	if s.ReadTokens, err = tokens(s.readTokenFile, "GDSEMBED_READ_TOKENS"); err != nil {
		return err
	}
	if s.WriteTokens, err = tokens(s.writeTokenFile, "GDSEMBED_WRITE_TOKENS"); err != nil {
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
	service, err := s.open(ctx, store)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, service.Close()) }()
	listener, err := net.Listen("tcp", s.address)
	if err != nil {
		return err
	}
	return service.Serve(ctx, listener)
}

// tokens reads the tokens in a file and in an environment variable. It fails if either is given but
// holds no token, since the server would otherwise be open to everyone.
func tokens(file, variable string) (found []string, _ error) {
	value, set := os.LookupEnv(variable)
	found = append(found, strings.Fields(strings.ReplaceAll(value, ",", " "))...)
	if set && len(found) == 0 {
		return nil, fmt.Errorf("%s is set, and has no token", variable)
	}
	if file == "" {
		return found, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	before := len(found)
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		if token := strings.TrimSpace(line); token != "" && token[0] != '#' {
			found = append(found, token)
		}
	}
	if len(found) == before {
		return nil, fmt.Errorf("%s has no token", file)
	}
	return found, nil
}

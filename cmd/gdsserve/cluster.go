package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/server"
	"github.com/spf13/cobra"
)

// natsVariable keeps a password out of the command line, which every user can read.
const natsVariable = "GDSEMBED_NATS"

func withNATSVariable(c server.Cluster) server.Cluster {
	c.NATS = cmp.Or(c.NATS, os.Getenv(natsVariable))
	return c
}

func clusterFlags(cmd *cobra.Command, c *server.Cluster) {
	f := cmd.Flags()
	f.StringVar(&c.NATS, "nats", "", "the URLs of a cluster's NATS servers, separated by commas; also read from "+natsVariable)
	f.StringVar(&c.Name, "cluster", "", "the cluster's name")
	f.StringVar(&c.CredentialsFile, "nats-creds", "", "a NATS credentials file")
	f.StringVar(&c.CAFile, "nats-ca", "", "the certificates to trust for NATS")
	f.StringVar(&c.CertificateFile, "nats-cert", "", "a client certificate for NATS")
	f.StringVar(&c.KeyFile, "nats-key", "", "the private key of --nats-cert")
	cmd.MarkFlagsRequiredTogether("nats-cert", "nats-key")
}

func replicaFlags(cmd *cobra.Command, r *server.Replica) {
	clusterFlags(cmd, &r.Cluster)
	f := cmd.Flags()
	f.Func("shard", "this node's shard: `I/N`, counting from 0", func(text string) error {
		own, err := shard.Parse(text)
		r.Shard, r.Shards = own.Number, own.Count
		return err
	})
	f.IntVar(&r.LogCopies, "log-copies", 0, "how many NATS servers keep a new log (default: 3, or 1 on a lone server)")
	f.DurationVar(&r.KeepLog, "keep-log", time.Hour, "the least time that a write stays in the log")
	cmd.MarkFlagsRequiredTogether("cluster", "shard")
}

// open opens the store alone, or as a replica.
func (s *settings) open(ctx context.Context, store string) (*server.Server, error) {
	r := s.replica
	if r.Name == "" && r.Shards == 0 {
		if r.NATS != "" {
			return nil, errors.New("--nats needs --cluster and --shard")
		}
		return server.Open(store, s.Options)
	}
	machine, _ := os.Hostname() // only a label
	_, port, _ := net.SplitHostPort(s.address)
	r.Cluster, r.Address = withNATSVariable(r.Cluster), net.JoinHostPort(machine, port)
	return server.Join(ctx, store, s.Options, r)
}

func statusCommand() *cobra.Command {
	var cluster server.Cluster
	var asJSON bool
	cmd := &cobra.Command{
		Use: "status --nats URL --cluster NAME", Short: "Show a cluster's shards, replicas and lag; fail if a shard has no ready replica, or its replicas differ", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := withNATSVariable(cluster).Status(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				err = json.NewEncoder(cmd.OutOrStdout()).Encode(status)
			} else {
				err = printStatus(cmd.OutOrStdout(), status)
			}
			return cmp.Or(err, checkShards(status))
		},
	}
	clusterFlags(cmd, &cluster)
	cobra.CheckErr(cmd.MarkFlagRequired("cluster"))
	cmd.Flags().BoolVar(&asJSON, "json", false, "print it as JSON")
	return cmd
}

func printStatus(out io.Writer, status server.Status) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "shard\tlog\treplica\tdocuments\tlag\tdigest\tstate")
	for number, s := range status.Shards {
		if len(s.Replicas) == 0 {
			fmt.Fprintf(table, "%d\t%d\tnone\t\t\t\t\n", number, s.Head)
		}
		for _, r := range s.Replicas {
			fmt.Fprintf(table, "%d\t%d\t%s\t%d\t%d\t%s\t%s\n", number, s.Head, r.Address, r.Documents, r.Lag, r.Digest, cmp.Or(r.Cause, "ready"))
		}
	}
	for _, warning := range status.Warnings {
		fmt.Fprintln(table, "warning:", warning)
	}
	return table.Flush()
}

func checkShards(status server.Status) error {
	for number, s := range status.Shards {
		if !slices.ContainsFunc(s.Replicas, func(r server.ReplicaStatus) bool { return r.Ready }) {
			return fmt.Errorf("shard %d has no ready replica", number)
		}
		if s.Differs {
			return fmt.Errorf("the replicas of shard %d have applied the same writes, but their documents differ; stop the node that is wrong, remove its store, and start it again", number)
		}
	}
	return nil
}

func recoverCommand() *cobra.Command {
	var cluster server.Cluster
	var acceptLoss bool
	cmd := &cobra.Command{
		Use: "recover --nats URL --cluster NAME", Short: "After NATS has lost or damaged a log, continue each such shard from its most advanced replica", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			recoveries, err := withNATSVariable(cluster).Recover(cmd.Context(), acceptLoss)
			for _, r := range recoveries {
				fmt.Fprintf(cmd.OutOrStdout(), "shard %d continues from %s, with %d later entries of the old log; %d entries were lost\n", r.Shard, r.From, r.Carried, r.Lost)
			}
			if err == nil && len(recoveries) == 0 {
				fmt.Fprintln(cmd.OutOrStdout(), "no shard needs a recovery")
			}
			return err
		},
	}
	clusterFlags(cmd, &cluster)
	cobra.CheckErr(cmd.MarkFlagRequired("cluster"))
	cmd.Flags().BoolVar(&acceptLoss, "accept-loss", false, "go on even if some writes are neither in a running replica nor in the log")
	return cmd
}

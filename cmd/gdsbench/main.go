// Command gdsbench makes, serves, checks and measures gdsembed stores.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/gdsembed/gdsembed/cmd/internal/cli"
	"github.com/spf13/cobra"
)

func main() { os.Exit(execute(cli.UntilSignal(), os.Args[1:], os.Stdout, os.Stderr)) }

func rootCommand() *cobra.Command {
	root := demoCommand()
	root.Version, root.SilenceErrors, root.SilenceUsage = cli.Version, true, true
	root.PersistentFlags().Bool("json", false, "print the result as JSON")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(genCommand(), packCommand(), adoptCommand(), putCommand(), deleteCommand(), compactCommand(), snapshotCommand(), labelCommand(), reshardCommand(), detachCommand(),
		sketchCommand(), searchCommand(), recallCommand(), runCommand(), getCommand(), rerankCommand(), inspectCommand(), verifyCommand(), doctorCommand())
	return root
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	fmt.Fprintln(stderr, "gdsbench:", oneLine.Replace(strings.TrimSpace(err.Error())))
	return 1
}

var oneLine = strings.NewReplacer("\n\n", ". ", "\n\t", " ", "\n", "; ")

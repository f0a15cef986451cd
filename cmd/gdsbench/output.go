package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/report"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func wantsJSON(cmd *cobra.Command) bool {
	wanted, err := cmd.Flags().GetBool("json")
	must(err)
	return wanted
}

func printResult(cmd *cobra.Command, value any, table report.Table) error {
	return report.Print(cmd.OutOrStdout(), wantsJSON(cmd), value, table)
}

// warn tells of a fault that did not stop the command.
func warn(cmd *cobra.Command, warning error) { cmd.PrintErrln("gdsbench: warning:", warning) }

func warner(cmd *cobra.Command) func(error) { return func(warning error) { warn(cmd, warning) } }

// withProgress runs work, with a progress bar if standard error is a terminal. Work that goes on
// after its count is complete, such as clustering, keeps the bar until it ends.
func withProgress(cmd *cobra.Command, label string, work func(progress func(done, total int64)) error) error {
	screen, ok := cmd.ErrOrStderr().(*os.File)
	if !ok || !term.IsTerminal(int(screen.Fd())) {
		return work(func(int64, int64) {})
	}
	const steps = 1000
	bar := progressbar.NewOptions(steps+1, progressbar.OptionSetWriter(screen), progressbar.OptionSetDescription(label),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	defer func() { _ = bar.Finish() }()
	var drawing sync.Mutex
	return work(func(done, total int64) {
		if drawing.TryLock() { // callers of a benchmark must not queue for the screen
			defer drawing.Unlock()
			_ = bar.Set(int(steps * float64(done) / float64(max(total, 1))))
		}
	})
}

// printHits writes one query's lines of a TREC run, or one line of JSON.
func printHits(out io.Writer, asJSON bool, query string, hits []gds.NamedHit) error {
	if asJSON {
		return json.NewEncoder(out).Encode(map[string]any{"query": query, "hits": hits})
	}
	for i, hit := range hits {
		for _, id := range []string{query, hit.Name} {
			if docname.HasSpace(id) {
				return errSpace(id)
			}
		}
		if _, err := fmt.Fprintln(out, query, "Q0", hit.Name, i+1, strconv.FormatFloat(float64(hit.Score), 'f', -1, 32), "gdsembed"); err != nil {
			return err
		}
	}
	return nil
}

func errSpace(id string) error {
	return fmt.Errorf("the id %.100q has a space, which a TREC run cannot hold; use --json", id)
}

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/report"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/base"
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

// warningLog returns a logger that prints an engine's warnings.
func warningLog(cmd *cobra.Command) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
}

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

// printHits writes the hits of some queries as lines of a TREC run, or as one line of JSON for each query.
func printHits(out io.Writer, asJSON bool, queries []string, result *gds.Result) error {
	first := 0
	for q, query := range queries {
		hits := make([]hit, result.Counts[q])
		for i := range hits {
			key := result.Keys.At(first + i)
			hits[i] = hit{Doc: key.String(), Score: result.Scores[first+i], Scored: result.Scored[first+i]}
			if result.Metadata != nil {
				hits[i].Metadata = result.Metadata[first+i]
			}
			if id, _ := key.AsNumber(); !key.IsName() {
				hits[i].ID = &id
			}
		}
		var err error
		if asJSON {
			err = json.NewEncoder(out).Encode(struct {
				Query string `json:"query"`
				Hits  []hit  `json:"hits"`
				*base.StageCounts
			}{query, hits, result.StagesOf(q)})
		} else {
			err = writeTREC(out, query, hits)
		}
		if err != nil {
			return err
		}
		first += len(hits)
	}
	return nil
}

type hit struct {
	Doc      string        `json:"doc"`
	ID       *int64        `json:"id,omitempty"` // in a store of numeric ids
	Score    float32       `json:"score"`
	Scored   bool          `json:"scored"`
	Metadata base.Metadata `json:"metadata,omitempty"`
}

func writeTREC(out io.Writer, query string, hits []hit) error {
	for i, h := range hits {
		for _, id := range []string{query, h.Doc} {
			if docname.HasSpace(id) {
				return errSpace(id)
			}
		}
		if _, err := fmt.Fprintln(out, query, "Q0", h.Doc, i+1, strconv.FormatFloat(float64(h.Score), 'f', -1, 32), "gdsembed"); err != nil {
			return err
		}
	}
	return nil
}

func errSpace(id string) error {
	return fmt.Errorf("the id %.100q has a space, which a TREC run cannot hold; use --json", id)
}

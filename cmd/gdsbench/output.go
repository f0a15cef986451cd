package main

import (
	"os"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/internal/report"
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

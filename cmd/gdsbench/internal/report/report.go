// Package report prints results, for people or as JSON.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/gds"
)

// Table is labelled lines, which Print aligns at their tabs.
type Table []string

// Add appends a line.
func (t *Table) Add(label, format string, args ...any) {
	*t = append(*t, label+"\t"+fmt.Sprintf(format, args...))
}

// Print writes value as JSON, or else the table.
func Print(w io.Writer, asJSON bool, value any, table Table) error {
	if asJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, line := range table {
		fmt.Fprintln(aligned, line)
	}
	return aligned.Flush()
}

// Bytes is a size for people.
func Bytes[N int64 | float64](n N) string { return humanize.IBytes(uint64(n)) }

// Search says how an engine's searches run.
func Search(info gds.SearchInfo) string {
	if info.Device == "" {
		return info.Reason
	}
	text := fmt.Sprintf("uses the sketch on %s, %s residuals", info.Device, map[bool]string{true: "with", false: "without"}[info.Residuals])
	if info.Reason != "" {
		text += " (" + info.Reason + ")"
	}
	return text
}

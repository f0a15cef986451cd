package main

import (
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/export"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/report"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/spf13/cobra"
)

func recallCommand() *cobra.Command {
	var q querying
	return q.command("recall STORE --queries DIR", "Compare searches with an exact scan, which reads the whole store once", inSearch,
		func(cmd *cobra.Command, engine *gds.Engine, queries *export.Queries) error {
			var found gds.RecallReport
			request := &gds.Request{Queries: queries.Select(queries.IDs), Options: q.options}
			err := withProgress(cmd, "scanning", func(progress func(done, total int64)) (err error) {
				found, err = engine.MeasureRecall(cmd.Context(), request, progress)
				return err
			})
			if err != nil {
				return err
			}
			var t report.Table
			t.Add("recall", "%.4f of the exact top %d, with the %d queries in %s", found.Recall, request.Top(), found.Queries, q.dir)
			t.Add("each query", "scored %.0f documents by their centroids, %.0f by their residuals and %.1f by their records", found.ByCentroids, found.ByResiduals, found.ByRecords)
			return printResult(cmd, found, t)
		})
}

package main

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/doctor"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/report"
	"github.com/gdsembed/gdsembed/index"
	"github.com/spf13/cobra"
)

func inspectCommand() *cobra.Command {
	return storeCommand("inspect STORE", "Describe a store", inspect)
}

func inspect(cmd *cobra.Command, dir string) error {
	store, err := index.Open(dir)
	if err != nil {
		return err
	}
	defer store.Close()
	info := store.Info()
	var t report.Table
	t.Add("store", "%s, format %d, generation %d", dir, info.Format, info.Generation)
	t.Add("documents", "%s, with %s ids", humanize.Comma(info.Documents), map[bool]string{true: "string", false: "numeric"}[info.Named])
	t.Add("shape", "CLS %d, BOW %d, %.1f tokens a document", info.Shape.CLS, info.Shape.BOW, float64(info.Tokens)/float64(max(info.Documents, 1)))
	t.Add("encoding", "%s, %d bytes a token%s", info.Encoding, info.TokenBytes, describeRecall(info))
	describeSketch(&t, info)
	if info.MetadataBytes > 0 {
		t.Add("metadata", "%s", report.Bytes(info.MetadataBytes))
	}
	if info.Model != "" {
		t.Add("model", "%s", info.Model)
	}
	if info.Position.Log != "" {
		t.Add("position", "%d in %s", info.Position.Sequence, info.Position.Log)
	}
	t.Add("size", "%s, %.3f times the vectors' %s", report.Bytes(info.DiskBytes), float64(info.DiskBytes)/float64(max(info.VectorBytes, 1)), report.Bytes(info.VectorBytes))
	for _, s := range store.Segments() {
		t.Add(fmt.Sprint("segment ", s.Number), "%s entries, %s, %s%s%s", humanize.Comma(s.Entries), report.Bytes(s.Bytes), s.Path, map[bool]string{true: " (adopted)"}[s.Adopted],
			map[bool]string{true: " (damaged: run verify)"}[s.Damaged])
	}
	return printResult(cmd, struct {
		index.Info
		Files []index.Segment `json:"files"`
	}{info, store.Segments()}, t)
}

func describeRecall(info index.Info) string {
	switch {
	case info.Encoding == index.EncodingFP16:
		return ""
	case info.Recall == 0:
		return "; too few documents so far to measure its loss"
	}
	return fmt.Sprintf("; keeps %.0f%% of the fp16 top 10 on a sample", 100*info.Recall)
}

func verifyCommand() *cobra.Command {
	return storeCommand("verify STORE", "Check every byte of a store, and list the damaged documents", func(cmd *cobra.Command, dir string) error {
		store, err := index.Open(dir)
		if err != nil {
			return err
		}
		defer store.Close()
		result := struct {
			Documents int64          `json:"documents"`
			Damage    []index.Damage `json:"damage"`
		}{store.Info().Documents, []index.Damage{}}
		err = withProgress(cmd, "verifying", func(progress func(done, total int64)) error {
			damage, err := store.Verify(cmd.Context(), progress)
			result.Damage = append(result.Damage, damage...)
			return err
		})
		if err != nil {
			return err
		}
		if len(result.Damage) == 0 {
			return printResult(cmd, result, report.Table{fmt.Sprintf("%s: all %s documents are whole", dir, humanize.Comma(result.Documents))})
		}
		var t report.Table
		for _, d := range result.Damage {
			t.Add(cmp.Or(d.Name, strconv.FormatInt(d.ID, 10)), "%s\t%s", d.File, d.Reason)
		}
		return cmp.Or(printResult(cmd, result, t),
			fmt.Errorf("%s is damaged in %d places, the first in %s: mend it as each line says, put or delete the documents listed, or restore the files", dir, len(t), result.Damage[0].File))
	})
}

func doctorCommand() *cobra.Command {
	var device string
	cmd := &cobra.Command{
		Use: "doctor [STORE]", Short: "Say which transport this machine gets, why, and how to get a faster transport", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			findings, err := doctor.Examine(cmd.Context(), cmp.Or(args...), device)
			if err != nil {
				return err
			}
			return printResult(cmd, findings, findings.Table())
		},
	}
	deviceFlag(cmd, &device)
	return cmd
}

package segment_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

// FuzzTables can also recompute the checks, to reach what lies behind them.
func FuzzTables(f *testing.F) {
	table, names := st.Seed(f, "named/000002.table"), st.Seed(f, "named/000002.names")
	f.Add(table, names, false)
	f.Add(bytes.Repeat([]byte{0xfe}, len(table)), names, true)
	f.Add(table, bytes.Repeat([]byte{0xfe}, len(names)), true)
	f.Fuzz(func(t *testing.T, tableFile, namesFile []byte, recheck bool) {
		dir := st.CopyFixture(t, "named")
		m, err := st.ManifestIn(dir)
		st.Must(t, err)
		meta := m.Segments[1]
		if recheck {
			tableFile, namesFile = segment.WithAllChecks(m, meta, tableFile, namesFile)
		}
		st.Must(t, os.WriteFile(filepath.Join(dir, manifest.FileName(manifest.TableComponent, meta.Number)), tableFile, 0o666))
		st.Must(t, os.WriteFile(filepath.Join(dir, manifest.FileName(manifest.NamesComponent, meta.Number)), namesFile, 0o666))
		st.Exercise(t, dir)
	})
}

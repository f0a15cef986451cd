package commit_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// smallDisk is a disk of a size that holds only the files under root.
func smallDisk(root string, size int64) vfs.FS {
	free := func() (int64, int64) {
		left := size
		_ = filepath.WalkDir(root, func(_ string, file fs.DirEntry, err error) error { // it returns no error
			if info, statErr := file.Info(); err == nil && statErr == nil && !file.IsDir() {
				left -= int64(segment.RoundUp(int(info.Size()), segment.BlockBytes))
			}
			return nil
		})
		return left, size
	}
	return vfs.FS{Disk: free, Intercept: func(op vfs.Op, do func() error) error {
		err := st.SkipSyncs(op, do)
		if left, _ := free(); op.Kind == vfs.Write && left < 0 {
			panic("the disk has run over, at " + op.Path)
		}
		return err
	}}
}

// GDSEMBED_SMALL_DISK can name an empty folder on a real small disk, to use in place of a pretended one.
func TestDeletingAndCompactingLeadOutOfAFullDisk(t *testing.T) {
	root, disk := os.Getenv("GDSEMBED_SMALL_DISK"), vfs.FS{}
	if root == "" {
		root = t.TempDir()
		disk = smallDisk(root, 4<<20)
	}
	dir, want := filepath.Join(root, "store"), st.Contents{}
	w, err := store.Create(disk, dir, st.Shape, store.WriteOptions{})
	st.Must(t, err)
	st.Must(t, w.Commit(t.Context()))
	write := func(docs []base.Document, deleted ...int64) error {
		w, err := store.Begin(t.Context(), disk, dir, store.BeginOptions{}, nil)
		st.Must(t, err)
		if err = st.Commit(t, w, docs, deleted...); err == nil {
			want = want.With(docs, deleted...)
		}
		return err
	}
	full := func() bool {
		folder, err := disk.OpenDir(dir)
		st.Must(t, err)
		defer folder.Close()
		return folder.Space().Full
	}
	var next int64
	fill := func() {
		for ; !full(); next += 2 {
			st.Must(t, write([]base.Document{st.MakeDoc(st.Shape, next, 0, 2000), st.MakeDoc(st.Shape, next+1, 0, 2000)}))
		}
		st.WantError(t, write(st.MakeDocs(1, 1, 1)), base.ErrDiskFull, dir, "delete documents and compact")
	}
	fill()
	s := st.Open(t, dir)
	st.WantError(t, rewrite.Copy(t.Context(), disk, s.Stack, filepath.Join(root, "copy"), nil), base.ErrDiskFull)
	st.Must(t, s.Close())
	st.WantError(t, st.SketchWith(t.Context(), disk, dir, func() {}), base.ErrDiskFull)
	st.WantError(t, rewrite.Compact(t.Context(), disk, dir, rewrite.CompactOptions{Order: rewrite.OrderCluster}), base.ErrDiskFull, "delete more")
	for id := int64(0); id < next; id += 2 {
		st.Must(t, write(nil, id))
	}
	st.Must(t, rewrite.Compact(t.Context(), disk, dir, rewrite.CompactOptions{}))
	st.Must(t, want.In(t, dir))
	st.WantTidy(t, dir)
	first := next
	if fill(); next-first < first/3 {
		t.Errorf("deleting half of %d documents made room for %d", first, next-first)
	}
	st.Must(t, want.In(t, dir))
}

func TestALargePutStopsShortOfTheReserve(t *testing.T) {
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(3, 1, 0))
	w, err := store.Begin(t.Context(), smallDisk(dir, 1<<20), dir, store.BeginOptions{}, nil)
	st.Must(t, err)
	st.WantError(t, st.Commit(t, w, []base.Document{st.MakeDoc(st.Shape, 5, 0, 60_000), st.MakeDoc(st.Shape, 6, 0, 60_000)}), base.ErrDiskFull, "kept for deletes")
	st.Must(t, st.Contents{}.With(st.MakeDocs(3, 1, 0)).In(t, dir))
	st.WantTidy(t, dir)
}

func TestTheReserveSuitsTheDisk(t *testing.T) {
	for size, want := range map[int64]int64{32 << 20: 4 << 20, 10 << 40: 256 << 20} {
		dir, err := vfs.FS{Disk: func() (int64, int64) { return want - 1, size }}.OpenDir(t.TempDir())
		st.Must(t, err)
		if got := dir.Space(); got != (vfs.Space{Free: want - 1, Reserve: want, Full: true}) {
			t.Errorf("a disk of %d bytes has %+v", size, got)
		}
		st.Must(t, dir.Close())
	}
}

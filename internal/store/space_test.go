package store

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// smallDisk is a disk of a size that holds only the files under root.
func smallDisk(root string, size int64) vfs.FS {
	free := func() (int64, int64) {
		left := size
		_ = filepath.WalkDir(root, func(_ string, file fs.DirEntry, err error) error { // it returns no error
			if info, statErr := file.Info(); err == nil && statErr == nil && !file.IsDir() {
				left -= int64(roundUp(int(info.Size()), blockBytes))
			}
			return nil
		})
		return left, size
	}
	return vfs.FS{Disk: free, Intercept: func(op vfs.Op, do func() error) error {
		err := skipSyncs(op, do)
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
	dir, want := filepath.Join(root, "store"), contents{}
	w, err := create(disk, dir, testShape, WriteOptions{})
	must(t, err)
	must(t, w.Commit(t.Context()))
	write := func(docs []Document, deleted ...int64) error {
		w, err := begin(t.Context(), disk, dir, BeginOptions{}, nil)
		must(t, err)
		if err = commit(t, w, docs, deleted...); err == nil {
			want = want.with(docs, deleted...)
		}
		return err
	}
	full := func() bool {
		folder, err := disk.OpenDir(dir)
		must(t, err)
		defer folder.Close()
		return folder.Space().Full
	}
	var next int64
	fill := func() {
		for ; !full(); next += 2 {
			must(t, write([]Document{makeDoc(testShape, next, 0, 2000), makeDoc(testShape, next+1, 0, 2000)}))
		}
		wantError(t, write(makeDocs(1, 1, 1)), ErrDiskFull, dir, "delete documents and compact")
	}
	fill()
	s := open(t, dir)
	wantError(t, copyStore(t.Context(), disk, s.Stack, filepath.Join(root, "copy"), nil), ErrDiskFull)
	must(t, s.Close())
	wantError(t, sketchWith(t.Context(), disk, dir, func() {}), ErrDiskFull)
	wantError(t, compact(t.Context(), disk, dir, CompactOptions{Order: OrderCluster}), ErrDiskFull, "delete more")
	for id := int64(0); id < next; id += 2 {
		must(t, write(nil, id))
	}
	must(t, compact(t.Context(), disk, dir, CompactOptions{}))
	must(t, want.in(t, dir))
	wantTidy(t, dir)
	first := next
	if fill(); next-first < first/3 {
		t.Errorf("deleting half of %d documents made room for %d", first, next-first)
	}
	must(t, want.in(t, dir))
}

func TestALargePutStopsShortOfTheReserve(t *testing.T) {
	dir := newStore(t, testShape, WriteOptions{}, makeDocs(3, 1, 0))
	w, err := begin(t.Context(), smallDisk(dir, 1<<20), dir, BeginOptions{}, nil)
	must(t, err)
	wantError(t, commit(t, w, []Document{makeDoc(testShape, 5, 0, 60_000), makeDoc(testShape, 6, 0, 60_000)}), ErrDiskFull, "kept for deletes")
	must(t, contents{}.with(makeDocs(3, 1, 0)).in(t, dir))
	wantTidy(t, dir)
}

func TestTheReserveSuitsTheDisk(t *testing.T) {
	for size, want := range map[int64]int64{32 << 20: 4 << 20, 10 << 40: 256 << 20} {
		dir, err := vfs.FS{Disk: func() (int64, int64) { return want - 1, size }}.OpenDir(t.TempDir())
		must(t, err)
		if got := dir.Space(); got != (vfs.Space{Free: want - 1, Reserve: want, Full: true}) {
			t.Errorf("a disk of %d bytes has %+v", size, got)
		}
		must(t, dir.Close())
	}
}

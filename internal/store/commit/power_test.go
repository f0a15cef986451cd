package commit_test

import (
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	st "github.com/gdsembed/gdsembed/internal/store/storetest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// node models what a disk is sure to keep of a file or folder. A file keeps what it held at its
// last sync. A folder keeps the names that it had at its last sync, and any of the edits since.
type node struct {
	data         []byte
	now, durable map[string]*node   // nil for a file
	edits        []map[string]*node // each is atomic; nil removes the name
}

func loadNode(t *testing.T, path string) *node {
	if data, err := os.ReadFile(path); err == nil {
		return &node{data: data}
	}
	n := &node{now: map[string]*node{}}
	for _, name := range st.List(t, path) {
		n.now[name] = loadNode(t, filepath.Join(path, name))
	}
	n.durable = maps.Clone(n.now)
	return n
}

func (n *node) find(path string) *node {
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		n = n.now[name]
	}
	return n
}

// follow applies a call that has been made under root.
func (n *node) follow(t *testing.T, root string, op vfs.Op) {
	if op.Path == "" || op.Kind == vfs.Write || op.Kind == vfs.WriteBack {
		return
	}
	path := strings.TrimPrefix(op.Path, root)
	parent, name := filepath.Split(path)
	edit := map[string]*node{name: nil}
	switch op.Kind {
	case vfs.Sync:
		n.find(path).data = loadNode(t, op.Path).data
		return
	case vfs.SyncDir:
		dir := n.find(path)
		dir.durable, dir.edits = maps.Clone(dir.now), nil
		return
	case vfs.Create, vfs.Mkdir:
		edit[name] = loadNode(t, op.Path)
	case vfs.Rename:
		edit[filepath.Base(op.To)] = n.find(path)
	}
	dir := n.find(parent)
	maps.Copy(dir.now, edit)
	dir.edits = append(dir.edits, edit)
}

// afterPowerLoss writes to path one state that the disk could be found in.
func (n *node) afterPowerLoss(t *testing.T, path string, survives func() bool) {
	if n.now == nil {
		st.Must(t, os.WriteFile(path, n.data, 0o666))
		return
	}
	st.Must(t, os.MkdirAll(path, 0o777))
	names := maps.Clone(n.durable)
	for _, edit := range n.edits {
		if survives() {
			maps.Copy(names, edit)
		}
	}
	for name, child := range names {
		if child != nil {
			child.afterPowerLoss(t, filepath.Join(path, name), survives)
		}
	}
}

func TestPowerLossAfterEveryCall(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(5, 6))
	some := func() bool { return random.IntN(2) == 0 }
	outcomes := []func() bool{func() bool { return false }, func() bool { return true }, some}
	for _, c := range changes() {
		t.Run(c.name, func(t *testing.T) {
			root := t.TempDir()
			c.prepare(t, filepath.Join(root, "store"))
			disk := loadNode(t, root)
			crash := func(check func(dir string)) {
				for _, survives := range outcomes {
					image := t.TempDir()
					disk.afterPowerLoss(t, image, survives)
					check(filepath.Join(image, "store"))
				}
			}
			st.Must(t, c.apply(t, vfs.FS{Intercept: func(op vfs.Op, do func() error) error {
				if err := st.SkipSyncs(op, do); err != nil {
					return err
				}
				disk.follow(t, root, op)
				crash(func(dir string) { c.recoverFrom(t, dir) })
				return nil
			}}, filepath.Join(root, "store")))
			crash(func(dir string) { st.Must(t, c.after.In(t, dir)) })
		})
	}
}

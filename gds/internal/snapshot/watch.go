package snapshot

import (
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// watch tells, with one system call, whether a store may have a new commit. Every commit renames a new
// manifest into place, so the file at the manifest's path changes identity.
type watch struct {
	path string
	seen atomic.Pointer[sighting]
}

// sighting is the file that had the manifest's path at one moment.
type sighting struct {
	// file stays open so that the file system cannot give its inode number to a later manifest.
	file *os.File
	identity
}

// identity includes the size and the time, which change if a backup is copied over the file in place.
// It is zero for a path that has no file.
type identity struct {
	device, inode uint64
	size          int64
	modified      unix.Timespec
}

func identityOf(stat *unix.Stat_t) identity {
	return identity{stat.Dev, stat.Ino, stat.Size, stat.Mtim}
}

// look returns what is at the path now. If that cannot be opened, the sighting matches only a missing file.
func (w *watch) look() *sighting {
	s := new(sighting)
	var stat unix.Stat_t
	if file, err := os.OpenFile(w.path, unix.O_PATH, 0); err == nil {
		if s.file = file; unix.Fstat(int(file.Fd()), &stat) == nil {
			s.identity = identityOf(&stat)
		}
	}
	return s
}

// matches reports whether the path still has the file of a sighting.
func (w *watch) matches(s *sighting) bool {
	var stat unix.Stat_t
	switch unix.Stat(w.path, &stat) {
	case nil:
		return s.identity == identityOf(&stat)
	case unix.ENOENT, unix.ENOTDIR:
		return s.identity == identity{}
	}
	return false
}

// changed reports whether the path has a different file from the remembered sighting.
func (w *watch) changed() bool { return !w.matches(w.seen.Load()) }

// remember takes over a sighting, and closes the previous sighting.
func (w *watch) remember(s *sighting) { w.seen.Swap(s).close() }

func (s *sighting) close() {
	if s != nil && s.file != nil {
		_ = s.file.Close() // it was never read or written
	}
}

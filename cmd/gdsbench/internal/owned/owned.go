// Package owned tells the files that gdsbench wrote from the user's own, so that a command can replace its
// earlier output and nothing else.
//
// The mark is the fraction of a second in a file's modification time, which is set to a hash of the file's
// name, size and whole seconds. So it needs no extra file in the user's folder, works for any format, and
// vanishes as soon as another program changes the file. Where a file system keeps only whole seconds, no
// file is recognised, which is safe.
package owned

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"time"
)

// tick is the finest step of time that NTFS and SMB keep.
const tick = 100 * time.Nanosecond

func mark(info fs.FileInfo, second int64) time.Time {
	hash := crc32.ChecksumIEEE(fmt.Appendln(nil, info.Name(), info.Size(), second))
	ticks := 1 + int64(hash)%int64(time.Second/tick-1) // never 0, which a whole second has
	return time.Unix(second, ticks*int64(tick))
}

// Mark records that gdsbench wrote the finished file at path. A failure only means that replacing the
// file will take --force, so it is not reported.
func Mark(path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		_ = os.Chtimes(path, time.Time{}, mark(info, info.ModTime().Unix()-1)) // the second before is never in the future
	}
}

// Is reports whether gdsbench wrote the file at path, and nobody has changed it since.
func Is(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular() && info.ModTime().Equal(mark(info, info.ModTime().Unix()))
}

// CheckFree fails if path holds something that gdsbench did not write.
func CheckFree(path string) error {
	if _, err := os.Lstat(path); err == nil && !Is(path) {
		return fmt.Errorf("%s exists, and gdsbench did not write it or it has changed since; choose another place, or give --force to overwrite it", path)
	}
	return nil
}

package vfs

import (
	"fmt"
	"math"
	"syscall"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// The reserve is an eighth of the disk, up to maxReserve. That is room to delete three million
// documents in one commit.
const (
	reserveDivisor = 8
	maxReserve     = 256 << 20
)

// Space describes the disk that holds a store.
type Space struct {
	// Free is the number of bytes that can still be written. It is math.MaxInt64 if the disk does not say.
	Free int64 `json:"free_bytes"`
	// Reserve is the number of bytes that are kept for deletes and compactions.
	Reserve int64 `json:"reserve_bytes"`
	// Full reports that Free is below Reserve, so puts are refused.
	Full bool `json:"full"`
}

// Space measures the folder's disk.
func (d *Dir) Space() Space {
	free, size := int64(math.MaxInt64), int64(0)
	var disk unix.Statfs_t
	if d.fs.Disk != nil {
		free, size = d.fs.Disk()
	} else if unix.Fstatfs(int(d.handle.Fd()), &disk) == nil && disk.Blocks > 0 {
		free, size = int64(disk.Bavail)*disk.Bsize, int64(disk.Blocks)*disk.Bsize
	}
	reserve := min(size/reserveDivisor, maxReserve)
	return Space{Free: free, Reserve: reserve, Full: free < reserve}
}

// Floor is the share of the reserve that some work must leave free.
type Floor float64

const (
	// NoFloor lets work use the whole disk. It is for deletes.
	NoFloor Floor = 0
	// CompactionFloor is low, because a compaction gives back more space than it takes.
	CompactionFloor Floor = 0.25
	// GrowthFloor is for work that adds data. It lies below the whole reserve, so that small puts
	// succeed until Space reports Full.
	GrowthFloor Floor = 0.75
)

// SetFloor makes writes to the folder's files fail with ENOSPC instead of going below floor.
func (d *Dir) SetFloor(floor Floor) { d.floor = floor }

// Room returns the number of bytes that can be written above the floor.
func (d *Dir) Room() int64 {
	space := d.Space()
	return max(space.Free-int64(float64(d.floor)*float64(space.Reserve)), 0)
}

// CheckRoom returns ENOSPC unless size bytes can be written above the floor.
func (d *Dir) CheckRoom(size int64) error {
	if d.floor == NoFloor || size <= d.Room() {
		return nil
	}
	return fmt.Errorf("%w: %s needs %s more, and its disk has %s beside the space that is kept for deletes",
		syscall.ENOSPC, d.path, humanize.IBytes(uint64(size)), humanize.IBytes(uint64(d.Room())))
}

// StartGrowing returns ENOSPC if the disk is Full. Otherwise it sets GrowthFloor.
func (d *Dir) StartGrowing() error {
	if space := d.Space(); space.Full {
		return fmt.Errorf("%w: the disk of %s has %s free, and the last %s are kept for deletes; free some space, or delete documents and compact",
			syscall.ENOSPC, d.path, humanize.IBytes(uint64(space.Free)), humanize.IBytes(uint64(space.Reserve)))
	}
	d.floor = GrowthFloor
	return nil
}

package cufile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// storage is a kind of storage, numbered as in the driver's status flags. Weka, GPFS and BeeGFS are
// left out, because batches never use DMA on them.
type storage int

const (
	storageUnknown         storage = -1
	storageLustre          storage = 0
	storageNFS             storage = 2
	storageNVMe            storage = 4
	storageNVMeOverFabrics storage = 5
	storageSCSI            storage = 6
)

var storageKinds = []storage{storageLustre, storageNFS, storageNVMe, storageNVMeOverFabrics, storageSCSI}

const lustreMagic = 0x0BD00BD0

// storageOf identifies what an open file lies on.
func storageOf(fd int) storage {
	var filesystem unix.Statfs_t
	var file unix.Stat_t
	if unix.Fstatfs(fd, &filesystem) != nil || unix.Fstat(fd, &file) != nil {
		return storageUnknown
	}
	switch filesystem.Type {
	case lustreMagic:
		return storageLustre
	case unix.NFS_SUPER_MAGIC:
		return storageNFS
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC:
		return diskKind(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(file.Dev), unix.Minor(file.Dev)))
	}
	return storageUnknown
}

// diskKind identifies a block device by its folder in sysfs. An array has the kind of its members,
// if they agree.
func diskKind(folder string) storage {
	folder, err := filepath.EvalSymlinks(folder)
	if err != nil {
		return storageUnknown
	}
	if _, err := os.Stat(filepath.Join(folder, "partition")); err == nil {
		folder = filepath.Dir(folder)
	}
	name := filepath.Base(folder)
	if strings.HasPrefix(name, "sd") {
		return storageSCSI
	}
	if strings.HasPrefix(name, "nvme") {
		if transport, _ := os.ReadFile(filepath.Join(folder, "device/transport")); strings.TrimSpace(string(transport)) == "pcie" {
			return storageNVMe
		}
		return storageNVMeOverFabrics
	}
	members, _ := filepath.Glob(filepath.Join(folder, "slaves/*"))
	kind := storageUnknown
	for i, member := range members {
		if i > 0 && diskKind(member) != kind {
			return storageUnknown
		}
		kind = diskKind(member)
	}
	return kind
}

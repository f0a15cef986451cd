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
		return namespaceKind(folder)
	}
	members, _ := filepath.Glob(filepath.Join(folder, "slaves/*"))
	return commonKind(members, diskKind)
}

// namespaceKind identifies an NVMe namespace by the transport of its controllers.
func namespaceKind(folder string) storage {
	for _, pattern := range []string{
		"device/transport",             // without native multipath, the device is the controller
		"multipath/*/device/transport", // with it, each path to the namespace has a controller
		"device/nvme*/transport",       // older kernels list the controllers only in the subsystem
	} {
		if files, _ := filepath.Glob(filepath.Join(folder, pattern)); len(files) > 0 {
			return commonKind(files, transportKind)
		}
	}
	return storageUnknown
}

// transportKind identifies an NVMe controller by its transport file.
func transportKind(file string) storage {
	transport, err := os.ReadFile(file)
	switch {
	case err != nil:
		return storageUnknown
	case strings.TrimSpace(string(transport)) == "pcie":
		return storageNVMe
	default:
		return storageNVMeOverFabrics
	}
}

// commonKind returns the kind that kindOf gives for all of paths, or storageUnknown if they differ.
func commonKind(paths []string, kindOf func(string) storage) storage {
	common := storageUnknown
	for i, path := range paths {
		kind := kindOf(path)
		if i > 0 && kind != common {
			return storageUnknown
		}
		common = kind
	}
	return common
}

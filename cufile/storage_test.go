package cufile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// sysfs is laid out as the kernel's tree is. A line is a file and its text, or a link and its target.
const sysfs = `
pci/nvme0/transport = pcie
pci/nvme0/nvme0n1/device -> pci/nvme0
pci/nvme0/nvme0n1/nvme0n1p1/partition = 1
fabrics/nvme1/transport = rdma
fabrics/nvme1/nvme1n1/device -> fabrics/nvme1
block/sda/size = 1
block/vda/size = 1
block/nvme9n1/size = 1
block/md0/slaves/nvme0n1p1 -> pci/nvme0/nvme0n1/nvme0n1p1
block/md1/slaves/nvme0n1 -> pci/nvme0/nvme0n1
block/md1/slaves/sda -> block/sda

pci/nvme2/transport = pcie
pci/nvme2/nvme2c2n1/device -> pci/nvme2
nvme-subsys2/nvme2 -> pci/nvme2
nvme-subsys2/nvme2n1/device -> nvme-subsys2
nvme-subsys2/nvme2n1/multipath/nvme2c2n1 -> pci/nvme2/nvme2c2n1
nvme-subsys2/nvme2n1/nvme2n1p1/partition = 1
block/md2/slaves/nvme0n1 -> pci/nvme0/nvme0n1
block/md2/slaves/nvme2n1 -> nvme-subsys2/nvme2n1

pci/nvme3/transport = pcie
nvme-subsys3/nvme3 -> pci/nvme3
nvme-subsys3/nvme3n1/device -> nvme-subsys3

fabrics/nvme4/transport = tcp
fabrics/nvme5/transport = rdma
nvme-subsys4/nvme4 -> fabrics/nvme4
nvme-subsys4/nvme5 -> fabrics/nvme5
nvme-subsys4/nvme4n1/device -> nvme-subsys4

pci/nvme6/transport = pcie
pci/nvme6/nvme6c6n1/device -> pci/nvme6
pci/nvme6/nvme6c6n2/device -> pci/nvme6
fabrics/nvme7/transport = rdma
fabrics/nvme7/nvme6c7n1/device -> fabrics/nvme7
nvme-subsys6/nvme6 -> pci/nvme6
nvme-subsys6/nvme7 -> fabrics/nvme7
nvme-subsys6/nvme6n1/device -> nvme-subsys6
nvme-subsys6/nvme6n1/multipath/nvme6c6n1 -> pci/nvme6/nvme6c6n1
nvme-subsys6/nvme6n1/multipath/nvme6c7n1 -> fabrics/nvme7/nvme6c7n1
nvme-subsys6/nvme6n2/device -> nvme-subsys6
nvme-subsys6/nvme6n2/multipath/nvme6c6n2 -> pci/nvme6/nvme6c6n2
`

func makeSysfs(t *testing.T) string {
	root := t.TempDir()
	for line := range strings.Lines(sysfs) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		path := filepath.Join(root, words[0])
		err := os.MkdirAll(filepath.Dir(path), 0o777)
		if words[1] == "->" {
			err = errors.Join(err, os.Symlink(filepath.Join(root, words[2]), path))
		} else {
			err = errors.Join(err, os.WriteFile(path, []byte(words[2]+"\n"), 0o666))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestDisksAreIdentifiedThroughPartitionsArraysAndMultipath(t *testing.T) {
	root := makeSysfs(t)
	for _, c := range []struct {
		what, folder string
		want         storage
	}{
		{"a local disk", "pci/nvme0/nvme0n1", storageNVMe},
		{"a partition", "pci/nvme0/nvme0n1/nvme0n1p1", storageNVMe},
		{"a remote disk", "fabrics/nvme1/nvme1n1", storageNVMeOverFabrics},
		{"a SCSI disk", "block/sda", storageSCSI},
		{"a virtual disk", "block/vda", storageUnknown},
		{"a missing disk", "block/absent", storageUnknown},
		{"a namespace without a controller", "block/nvme9n1", storageUnknown},
		{"an array", "block/md0", storageNVMe},
		{"a mixed array", "block/md1", storageUnknown},
		{"a local disk with multipath", "nvme-subsys2/nvme2n1", storageNVMe},
		{"a partition with multipath", "nvme-subsys2/nvme2n1/nvme2n1p1", storageNVMe},
		{"an array with multipath", "block/md2", storageNVMe},
		{"a local disk with an older kernel's multipath", "nvme-subsys3/nvme3n1", storageNVMe},
		{"a remote disk with two paths", "nvme-subsys4/nvme4n1", storageNVMeOverFabrics},
		{"a disk with a local path and a remote path", "nvme-subsys6/nvme6n1", storageUnknown},
		{"a disk with only the local one of those paths", "nvme-subsys6/nvme6n2", storageNVMe},
	} {
		if got := diskKind(filepath.Join(root, c.folder)); got != c.want {
			t.Errorf("%s is of kind %d, want %d", c.what, got, c.want)
		}
	}
}

// Package doctor finds out how fast this machine lets the engine read, and what would be faster.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/floor"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/report"
	"github.com/gdsembed/gdsembed/cufile"
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/directio"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/synth"
	"golang.org/x/sys/unix"
)

const (
	arenaBytes      = 64 << 20 // the engine's default
	probeArenaBytes = 8 << 20
	// measurableBytes is the smallest file whose reads say something about its disk.
	measurableBytes = 64 << 20
)

// Check is one finding. Advice is set where something could be faster.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	Advice string `json:"advice,omitempty"`
}

// Report is what "auto" takes for a file, and the findings behind that.
type Report struct {
	Device   string         `json:"device"`
	IO       string         `json:"io"`
	IOReason string         `json:"io_reason"`
	DMA      bool           `json:"dma"`
	Search   gds.SearchInfo `json:"search"`
	Checks   []Check        `json:"checks"`
}

// Examine looks at the machine and at the disk of the store in dir. If dir is empty, it looks at the
// disk of the temporary folder.
func Examine(ctx context.Context, dir, deviceSpec string) (_ *Report, err error) {
	if dir == "" {
		temporary, err := os.MkdirTemp("", "gdsbench")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(temporary)
		dir = filepath.Join(temporary, "store")
		if err := writeSample(ctx, dir); err != nil {
			return nil, err
		}
	}
	store, err := index.Open(dir)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	s := subject{dir: dir, device: deviceSpec, sample: cmp.Or(floor.LargestFile(store), filepath.Join(dir, manifest.Name))}
	engine, err := s.open("auto")
	if err != nil {
		return nil, err
	}
	info := engine.Info()
	r := &Report{Device: info.Device, IO: info.IO, IOReason: info.IOReason, DMA: info.DMA, Search: info.Search}
	r.checkGPU(engine.Device())
	r.checkCuFile(s, engine.Device().Ordinal())
	r.checkDisk(ctx, s)
	return r, errors.Join(engine.Close(), ctx.Err())
}

// writeSample makes a store that is just large enough to probe a disk with.
func writeSample(ctx context.Context, dir string) error {
	const documents = 1000
	profile, err := synth.Lookup("colberter")
	if err != nil {
		return err
	}
	return profile.Store(ctx, dir, 1, documents, index.WriteOptions{}, func(int64, int64) {})
}

// subject is the store that is examined, and a file that stands for its disk.
type subject struct{ dir, device, sample string }

func (s subject) open(io string) (*gds.Engine, error) {
	return gds.Open(s.dir, gds.Options{Device: s.device, IO: io, ArenaBytes: probeArenaBytes, ManualRetraining: true})
}

func (s subject) works(io string) error {
	engine, err := s.open(io)
	if err != nil {
		return err
	}
	return engine.Close()
}

// add records a finding: detail if err is nil, and otherwise err with the advice.
func (r *Report) add(name, detail string, err error, advice string) {
	if err != nil {
		r.Checks = append(r.Checks, Check{Name: name, Detail: err.Error(), Advice: advice})
		return
	}
	r.Checks = append(r.Checks, Check{Name: name, OK: true, Detail: detail})
}

func (r *Report) checkGPU(dev *device.Device) {
	why := dev.Fallback()
	if why == nil && !dev.IsGPU() {
		why = errors.New("the host was asked for")
	}
	r.add("GPU", dev.Model(), why, "on a machine with an NVIDIA GPU and a CUDA toolkit, make builds with the cuda tag")
	version, err := os.ReadFile("/proc/driver/nvidia/version")
	line, _, _ := strings.Cut(string(version), "\n")
	r.add("driver", strings.Join(strings.Fields(line), " "), err, "install NVIDIA's driver; start a container with --gpus all")
}

func (r *Report) checkCuFile(s subject, gpu int) {
	version := ""
	driver, err := cufile.Open(cufile.Options{GPU: gpu})
	if err == nil {
		version = fmt.Sprintf("version %s, DMA: %v", driver.Version(), driver.DMA())
		err = driver.Close()
	}
	r.add("libcufile", version, err, "install the CUDA toolkit's libcufile, or name it in GDSEMBED_LIBCUFILE")
	if err == nil {
		r.add("cuFile reads", "the file registers", s.works("cufile"), "cuFile needs udev, and ext4, XFS or a supported network filesystem")
	}
	possible, why := cufile.MayDMA()
	if err = errors.New(why); possible {
		err = nil
	}
	r.add("nvidia-fs or P2PDMA", why, err, "load nvidia-fs, or enable use_pci_p2pdma in cufile.json: see docs/gpudirect.md")
	_, err = os.Stat("/run/udev/data")
	r.add("udev", "/run/udev/data is there", err, "cuFile needs it: start a container with -v /run/udev:/run/udev:ro")
}

func (r *Report) checkDisk(ctx context.Context, s subject) {
	kind, err := filesystem(s.sample)
	r.add("filesystem", kind+" at "+filepath.Dir(s.sample), err, "")
	file, directErr := directio.Open(s.sample)
	if directErr == nil {
		directErr = file.Close()
	}
	r.add("O_DIRECT", "works", directErr, "reads go through the page cache: put the store on ext4 or XFS")
	uringErr := s.works("uring")
	r.add("io_uring", "works", uringErr, "use Linux 5.11 or later, and allow io_uring in the seccomp profile and in kernel.io_uring_disabled")

	var limit unix.Rlimit
	err = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit)
	allowed := "unlimited"
	if limit.Cur != unix.RLIM_INFINITY {
		allowed = report.Bytes(float64(limit.Cur))
	}
	if err == nil && limit.Cur <= arenaBytes {
		err = fmt.Errorf("%s, too little to register the arena without CAP_IPC_LOCK", allowed)
	}
	r.add("locked memory", allowed, err, "reads cost a little less CPU after ulimit -l unlimited, or --ulimit memlock=-1 for a container")

	if stat, err := os.Stat(s.sample); err == nil && stat.Size() >= measurableBytes && directErr == nil && uringErr == nil {
		cost, err := readCost(ctx, s.sample)
		r.add("disk", cost, err, "")
	}
}

// readCost fits the time of a read to a fixed part and a part for each KiB. Their ratio is the
// longest gap that is cheaper to read through than to skip.
func readCost(ctx context.Context, path string) (string, error) {
	const reads, rounds, smallKiB, largeKiB, longestGapKiB = 1000, 9, 4, 32, 128
	small, smallErr := floor.Measure(ctx, path, reads, smallKiB<<10, rounds)
	large, largeErr := floor.Measure(ctx, path, reads, largeKiB<<10, rounds)
	const microseconds = 1e6
	perKiB := max((large-small).Seconds()*microseconds/reads/(largeKiB-smallKiB), 1e-6)
	fixed := max(small.Seconds()*microseconds/reads-smallKiB*perKiB, 0)
	return fmt.Sprintf("a read costs %.1f µs and %.2f µs a KiB, so the best --gap (Options.MergeGap) is %dKiB",
		fixed, perKiB, int(min(fixed/perKiB, longestGapKiB))/smallKiB*smallKiB), errors.Join(smallErr, largeErr)
}

// filesystem names the type of the filesystem that holds path.
func filesystem(path string) (string, error) {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MNT_ID, &stat); err != nil {
		return "", &os.PathError{Op: "statx", Path: path, Err: err}
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		if _, rest, found := strings.Cut(line, " - "); found && strings.HasPrefix(line, fmt.Sprint(stat.Mnt_id, " ")) {
			kind, _, _ := strings.Cut(rest, " ")
			return kind, nil
		}
	}
	return "unknown", err
}

// Table is the report for people.
func (r *Report) Table() (t report.Table) {
	for _, c := range r.Checks {
		t.Add(c.Name, "%s\t%s", map[bool]string{true: "yes", false: "no"}[c.OK], c.Detail)
		if c.Advice != "" {
			t.Add("", "\t→ %s", c.Advice)
		}
	}
	t.Add("auto takes", "\t%s on %s (%s)", r.IO, r.Device, r.IOReason)
	t.Add("a search", "\t%s", report.Search(r.Search))
	return t
}

package cufile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func useConfig(t *testing.T, text string) {
	path := filepath.Join(t.TempDir(), "cufile.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("CUFILE_ENV_PATH_JSON", path)
	t.Setenv("CUFILE_USE_PCIP2PDMA", "")
	t.Setenv("CUFILE_FORCE_COMPAT_MODE", "")
}

func TestMayDMA(t *testing.T) {
	if _, err := os.Stat("/proc/driver/nvidia-fs"); err == nil {
		t.Skip("nvidia-fs is loaded, which hides the effect of the settings")
	}
	const on = `{"dir": "a//b", "properties": {"use_pci_p2pdma" : true}}`
	for _, c := range []struct {
		text, env, value string
		may              bool
		why              string
	}{
		{text: "", why: "nvidia-fs module is not loaded"},
		{text: on, may: true, why: "cufile.json enables"},
		{text: "{\r\n// \"use_pci_p2pdma\": true,\r\n/* \"use_pci_p2pdma\": true */ \"use_pci_p2pdma\": false}", why: "does not enable"},
		{text: on, env: "CUFILE_USE_PCIP2PDMA", value: "false", why: "CUFILE_USE_PCIP2PDMA"},
		{env: "CUFILE_USE_PCIP2PDMA", value: "TRUE", may: true, why: "CUFILE_USE_PCIP2PDMA"},
		{text: on, env: "CUFILE_FORCE_COMPAT_MODE", value: "true", why: "forces"},
	} {
		useConfig(t, c.text)
		if c.env != "" {
			t.Setenv(c.env, c.value)
		}
		if may, why := MayDMA(); may != c.may || !strings.Contains(why, c.why) {
			t.Errorf("%+v: got %v, %q", c, may, why)
		}
	}
}

func TestDMANeedsTheDriverTheStorageAndTheSettings(t *testing.T) {
	useConfig(t, "")
	const enabled = `"use_pci_p2pdma": true`
	both := driverProps{major: 2, statusFlags: 1<<oldPeerToPeerBit | 1<<storageNVMe}
	for i, c := range []struct {
		kind  storage
		props driverProps
		flags *uint32
		text  string
		want  DMA
	}{
		{storageNVMe, driverProps{}, nil, enabled, DMANone},
		{storageNVMe, driverProps{major: 2}, nil, "", DMANone},
		{storageNVMe, both, nil, "", DMANvidiaFS},
		{storageNVMe, both, nil, enabled, DMAPeerToPeer},
		{storageSCSI, both, nil, enabled, DMANone},
		{storageNVMe, both, nil, `"force_compat_mode": true`, DMANone},
		{storageNVMe, both, new(uint32(flagNvidiaFS)), enabled, DMANvidiaFS},
		{storageNVMe, both, new(uint32(0)), enabled, DMANone},
		{storageNVMe, driverProps{}, new(uint32(flagPeerToPeer)), "", DMAPeerToPeer},
	} {
		if got := dmaOf(c.kind, c.props, c.flags, config(c.text)); got != c.want {
			t.Errorf("case %d: %v, want %v", i, got, c.want)
		}
	}
}

func TestRequestsFitABounceBufferUntilLibcufile118(t *testing.T) {
	for _, c := range []struct {
		version   int
		bounceKiB uint32
		want      int64
	}{
		{0, 0, 1 << 20}, {1150, 1024, 1 << 20}, {1160, 1024, 1 << 20}, {1170, 4096, 4 << 20}, {1170, 65536, 16 << 20},
		{1180, 1024, 16 << 20}, {1190, 1024, 16 << 20},
	} {
		if got := maxRequestOf(c.version, driverProps{bounceKiB: c.bounceKiB}); got != c.want {
			t.Errorf("version %d with buffers of %d KiB allows %d bytes, want %d", c.version, c.bounceKiB, got, c.want)
		}
	}
}

func TestPoolsOfOldLibrariesComeFromTheConfig(t *testing.T) {
	for text, want := range map[string][]pool{
		"": {{4 << 10, 128}, {1 << 20, 64}, {16 << 20, 32}},
		"\"posix_pool_slab_count\": [8, // small\n 4, 2]": {{4 << 10, 8}, {1 << 20, 4}, {16 << 20, 2}},
	} {
		useConfig(t, text)
		if got := readConfig().pools(); !slices.Equal(got, want) {
			t.Errorf("%q gives pools %v, want %v", text, got, want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(`{"posix_pool_slab_size_kb": [4, 64], /* c */ "posix_pool_slab_count": [0, -1]} // d`)
	f.Add(`"posix_pool_slab_size_kb": [9223372036854775807] "\"//`)
	f.Fuzz(func(t *testing.T, text string) {
		useConfig(t, text)
		pools := newCredits(readConfig().pools()).pools
		if len(pools) == 0 || len(pools) > maxPools || slices.ContainsFunc(pools, func(p pool) bool { return p.size < blockSize || p.count < 1 }) {
			t.Errorf("unusable pools %v", pools)
		}
	})
}

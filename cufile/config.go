package cufile

import (
	"cmp"
	"encoding/json"
	"os"
	"regexp"
	"strings"
)

// config is the text of cufile.json without its comments. Settings are found by
// name alone, because versions of libcufile nest them differently.
type config []byte

var stringOrComment = regexp.MustCompile(`(?s)("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/`)

func configPath() string { return cmp.Or(os.Getenv("CUFILE_ENV_PATH_JSON"), "/etc/cufile.json") }

// readConfig treats a file that it cannot read as empty, which leaves the defaults.
func readConfig() config {
	text, _ := os.ReadFile(configPath())
	return stringOrComment.ReplaceAll(text, []byte("$1"))
}

// find returns the first value of key that matches the pattern, or nil.
func (c config) find(key, pattern string) []byte {
	if m := regexp.MustCompile(`"` + key + `"\s*:\s*(` + pattern + `)`).FindSubmatch(c); m != nil {
		return m[1]
	}
	return nil
}

// enabled reports whether a switch is on, and what set it. The environment
// overrides the file.
func (c config) enabled(key, env string) (on bool, source string) {
	if value := os.Getenv(env); value != "" {
		return strings.EqualFold(value, "true"), env
	}
	return c.find(key, "true") != nil, configPath()
}

func (c config) forcesCompatibility() (bool, string) {
	return c.enabled("force_compat_mode", "CUFILE_FORCE_COMPAT_MODE")
}

func (c config) enablesPeerToPeer() (bool, string) {
	return c.enabled("use_pci_p2pdma", "CUFILE_USE_PCIP2PDMA")
}

// pools returns the bounce pools of a library too old to report them.
func (c config) pools() []pool {
	list := func(key string, fallback ...int) []int {
		var values []int
		if json.Unmarshal(c.find(key, `\[[^]]*]`), &values) != nil || len(values) == 0 {
			return fallback
		}
		return values
	}
	kib, counts := list("posix_pool_slab_size_kb", 4, 1024, 16384), list("posix_pool_slab_count", 128, 64, 32)
	pools := make([]pool, min(len(kib), len(counts), maxPools))
	for i := range pools {
		pools[i] = pool{size: int64(kib[i]) << 10, count: counts[i]}
	}
	return pools
}

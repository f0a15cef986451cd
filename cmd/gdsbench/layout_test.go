//go:build !cuda

package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

const module = "github.com/gdsembed/gdsembed/"

// layers lists folders from the top down. A package may import packages of its own layer and of lower
// layers. The one exception is that packages under internal may import device.
var layers = [][]string{
	{"cmd", "examples", "bench"},
	{"python", "server"},
	{"gds"},
	{"index"},
	{"parse", "device", "cufile"},
	{"internal"},
}

func layerOf(path string) int {
	for i, folders := range layers {
		if slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path+"/", module+folder+"/") }) {
			return i
		}
	}
	return len(layers)
}

// listed returns one field of go list, such as Imports, for each package that matches pattern in the cuda build.
func listed(t *testing.T, field, pattern string) map[string][]string {
	out, err := exec.Command("go", "list", "-tags", "cuda", "-f", "{{.ImportPath}} {{join ."+field+" \" \"}}", pattern).Output()
	dt.Check(t, err)
	lists := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		lists[paths[0]] = paths[1:]
	}
	return lists
}

func TestImportsPointDown(t *testing.T) {
	for importer, imports := range listed(t, "Imports", module+"...") {
		if layerOf(importer) == len(layers) {
			t.Errorf("%s is in no layer", importer)
		}
		for _, imported := range imports {
			upwards := layerOf(imported) < layerOf(importer) && imported != module+"device"
			if upwards || imported == "gorgonia.org/cu" && importer != module+"device" {
				t.Errorf("%s imports %s", importer, imported)
			}
		}
	}
}

func TestTheLibraryPullsInOnlyWhatItNeeds(t *testing.T) {
	for pkg, unwanted := range map[string][]string{
		"gds":   {"arrow", "parquet", "nats", "grpc", "connectrpc", "gonum.org/v1/plot"},
		"index": {module + "device", module + "cufile"},
	} {
		for _, dependency := range listed(t, "Deps", module+pkg)[module+pkg] {
			if slices.ContainsFunc(unwanted, func(word string) bool { return strings.Contains(dependency, word) }) {
				t.Errorf("%s depends on %s", pkg, dependency)
			}
		}
	}
}

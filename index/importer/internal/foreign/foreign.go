// Package foreign recognises formats that the importer does not read, and says how to convert each.
package foreign

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A conversion is a line of Python, in which %[1]q is the path and %[2]q the path without its extension.
const (
	convert = "; convert it in Python: "
	unsafe  = "which is never loaded because it can run code; if you trust it" + convert
	torch   = "this is a PyTorch pickle, which only gdsembed.import_torch reads" + convert +
		`import numpy as np, torch; a = torch.load(%[1]q, "cpu", weights_only=True); f = lambda t: (t.float() if t.is_floating_point() else t).numpy(force=True); ` +
		`a = f(a) if torch.is_tensor(a) else {k: f(t) for k, t in a.items() if torch.is_tensor(t)} if isinstance(a, dict) else [f(t) for t in a]; ` + savePlain
	// savePlain keeps a dictionary's keys, packs a list of matrices, and saves anything else as one array.
	savePlain = `np.savez(%[2]q + "-plain.npz", **({str(k): v for k, v in a.items()} if isinstance(a, dict) else ` +
		`dict(bow=np.concatenate(a), lengths=[len(m) for m in a]) if isinstance(a, list) and np.ndim(a[0]) == 2 else dict(values=a)))`
	lance = "this is a Lance table" + convert + `import gdsembed, lance; gdsembed.import_arrow("store", lance.dataset(%[1]q))`
)

// byStart recognises a format by a file's first bytes.
var byStart = []struct {
	start  *regexp.Regexp
	advice string
}{
	{startsWith(`50415231`), "this is a Parquet file; give it as --parquet"},
	{startsWith(`4152524f5731|ffffffff`), "this is an Arrow file; give it as --arrow"},
	{startsWith(`934e554d5059`), "this is a NumPy array; give it as --bow or --cls"},
	{startsWith(`80..8a0a6cfc9c46`), torch},
	{startsWith(`800[2-5]`), "this is a pickle, " + unsafe + `import numpy as np, pickle; a = pickle.load(open(%[1]q, "rb")); ` + savePlain},
	{startsWith(`89484446`), "this is an HDF5 file" + convert +
		`import h5py, numpy as np; f = h5py.File(%[1]q); k = []; f.visit(k.append); np.savez(%[2]q + ".npz", **{n: f[n][()] for n in k if hasattr(f[n], "shape")})`},
	{startsWith(`1f8b`), "this file is compressed with gzip; unpack it with gunzip"},
	{startsWith(`49(78|77|48)`), "this is a FAISS index, which has one vector for each document" + convert +
		`import faiss, numpy as np; i = faiss.read_index(%[1]q); np.save(%[2]q + ".npy", i.reconstruct_n(0, i.ntotal))`},
	{startsWith(fmt.Sprintf("%x", "version https://git-lfs")), "this is only Git LFS's pointer to a file that has not been downloaded"},
	{startsWith(`(efbbbf)?(7b|5b(0a|0d|20)*7b)`), "these are JSON records" + convert +
		`import pandas as pd; p = %[1]q; pd.read_json(p, lines=open(p, encoding="utf-8-sig").read(1) == "{", dtype=False, precise_float=True).to_parquet(%[2]q + ".parquet")`},
}

func startsWith(hex string) *regexp.Regexp { return regexp.MustCompile(`^(` + hex + `)`) }

// byEntry recognises a format by something that a folder holds.
var byEntry = []struct{ pattern, advice string }{
	{"*.lance", "this is a LanceDB database" + convert + `import gdsembed, lancedb; gdsembed.import_arrow("store", lancedb.connect(%[1]q).open_table(NAME))`},
	{"_versions", lance},
	{"_delta_log", "this is a Delta table, whose files may hold deleted rows" + convert +
		`import deltalake, gdsembed; gdsembed.import_arrow("store", deltalake.DeltaTable(%[1]q).to_pyarrow_dataset())`},
	{"bucket_weights.npy", "this is a FastPlaid index; give it as --plaid"},
	{"buckets.pt", "this is a ColBERT index" + convert + importPlaid},
	{"*plaid_ids*", "this is a PyLate index" + convert + importPlaid},
	{"dataset_dict.json", "this is a Hugging Face dataset of several splits; give one split's folder as --arrow"},
	{"dataset_info.json", "this is a Hugging Face dataset; give it as --arrow"},
	{"zarr.json", zarr},
	{".zarray", zarr},
}

const (
	importPlaid = `import gdsembed; gdsembed.import_plaid("store", %[1]q)`
	zarr        = "this is a Zarr array" + convert + `import numpy as np, zarr; np.save(%[2]q + ".npy", zarr.open(%[1]q)[...])`
)

// Explain returns what to do with a file or folder, or nil if it is of no known format.
func Explain(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return nil // the caller has its own error
	}
	defer f.Close()
	names, _ := f.Readdirnames(0) // none for a file
	for _, format := range byEntry {
		if slices.ContainsFunc(names, func(name string) bool { matches, _ := filepath.Match(format.pattern, name); return matches }) {
			return advise(format.advice, path)
		}
	}
	start, _ := io.ReadAll(io.LimitReader(f, 32)) // nothing for a folder
	for _, format := range byStart {
		if format.start.MatchString(fmt.Sprintf("%x", start)) {
			return advise(format.advice, path)
		}
	}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".npz", ".safetensors":
		return advise("this holds arrays; give it as --bow or --cls", path)
	case ".csv", ".tsv", ".txt":
		return advise("this is text"+convert+`import numpy as np; np.save(%[2]q + ".npy", np.loadtxt(line.replace(",", " ") for line in open(%[1]q)))`, path)
	}
	return nil
}

// Torch is the advice for a PyTorch archive.
func Torch(path string) error { return advise(torch, path) }

// Objects is the advice for a NumPy array of objects, which may be a member of an archive.
func Objects(path, member string) error {
	choice := ""
	if member != "" {
		choice = strings.ReplaceAll(fmt.Sprintf("[%q]", member), "%", "%%")
	}
	return advise("an object array is a pickle, "+unsafe+"import numpy as np; a = np.load(%[1]q, allow_pickle=True)"+choice+".tolist(); "+savePlain, path)
}

func advise(advice, path string) error {
	if !strings.Contains(advice, "%[") {
		return errors.New(advice)
	}
	path = filepath.Clean(path)
	return fmt.Errorf(advice, path, strings.TrimSuffix(path, filepath.Ext(path)))
}

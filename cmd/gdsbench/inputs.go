package main

import (
	"errors"

	"github.com/gdsembed/gdsembed/index/importer"
	"github.com/spf13/cobra"
)

// inputs are the flags that say where embeddings are.
type inputs struct {
	arrays       importer.Arrays
	parquet      importer.Parquet
	arrow, plaid string
	options      importer.Options
}

func (in *inputs) declare(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&in.arrays.CLS, "cls", "", "CLS vectors: a file, FILE:NAME, or a folder of numbered shards")
	f.StringVar(&in.arrays.BOW, "bow", "", "token vectors, packed or padded")
	f.StringVar(&in.arrays.Lengths, "lengths", "", "token counts (default: N.json beside each N.npy of --bow)")
	f.StringVar(&in.arrays.Mask, "mask", "", "the attention mask of a padded --bow: 1 for a token, 0 for padding")
	f.StringVar(&in.arrays.IDs, "ids", "", "document ids, numbers or strings (default: from 0)")
	f.StringVar(&in.parquet.Path, "parquet", "", "a Parquet file or folder, in place of the above")
	f.StringVar(&in.arrow, "arrow", "", "the same for Arrow files or streams, or a folder from Hugging Face's save_to_disk")
	f.StringVar(&in.plaid, "plaid", "", "a FastPlaid index, in place of all but --ids")
	f.StringVar(&in.parquet.CLSColumn, "cls-column", "", `a table's column of CLS vectors (default "cls")`)
	f.StringVar(&in.parquet.BOWColumn, "bow-column", "", `its column of token vectors (default "bow", or the only one)`)
	f.StringVar(&in.parquet.IDColumn, "id-column", "", `its column of ids (default "id")`)
	f.StringVar(&in.options.Clusters, "clusters", "", "a cluster number for each document, such as its IVF list")
}

func (in *inputs) open() (*importer.Source, error) {
	noArrays, noTable := in.arrays == importer.Arrays{}, in.parquet == importer.Parquet{} && in.arrow == ""
	switch {
	case in.plaid != "" && noTable && in.arrays == importer.Arrays{IDs: in.arrays.IDs}:
		return importer.OpenPlaid(importer.Plaid{Dir: in.plaid, IDs: in.arrays.IDs})
	case in.plaid != "":
	case !noArrays && noTable:
		return importer.OpenArrays(in.arrays)
	case noArrays && in.parquet.Path != "" && in.arrow == "":
		return importer.OpenParquet(in.parquet)
	case noArrays && in.parquet.Path == "" && in.arrow != "":
		arrow := importer.Arrow(in.parquet)
		arrow.Path = in.arrow
		return importer.OpenArrow(arrow)
	}
	return nil, errors.New("give either arrays (--cls, --bow, --lengths, --mask, --ids), or a table (--parquet or --arrow, and its columns), or --plaid")
}

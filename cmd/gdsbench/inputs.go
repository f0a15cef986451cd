package main

import (
	"errors"

	"github.com/gdsembed/gdsembed/index/importer"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/spf13/cobra"
)

// inputs are the flags that say where embeddings are.
type inputs struct {
	arrays       importer.Arrays
	parquet      importer.Parquet
	arrow, plaid string
	metadata     importer.Metadata
	options      importer.Options
}

func (in *inputs) declare(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&in.arrays.CLS, "cls", "", "CLS vectors: a file, FILE:NAME, or a folder of numbered shards")
	f.StringVar(&in.arrays.BOW, "bow", "", "token vectors: packed, padded, or a matrix for each document")
	f.StringVar(&in.arrays.Lengths, "lengths", "", "each document's token count, or none (default: saved with --bow)")
	f.StringVar(&in.arrays.Mask, "mask", "", "1 for each token of a padded --bow and 0 for padding, or none (default: saved with --bow)")
	f.StringVar(&in.arrays.IDs, "ids", "", "document ids, as numbers or strings, or none to count from 0 (default: saved with the vectors)")
	f.StringVar(&in.parquet.Path, "parquet", "", "a Parquet file or folder, in place of arrays")
	f.StringVar(&in.arrow, "arrow", "", "an Arrow file or folder, or a folder from Hugging Face's save_to_disk, in place of arrays")
	f.StringVar(&in.plaid, "plaid", "", "a FastPlaid index, in place of arrays; --ids names its documents")
	f.StringVar(&in.parquet.CLSColumn, "cls-column", "", `a table's column of CLS vectors, or none (default: "cls")`)
	f.StringVar(&in.parquet.BOWColumn, "bow-column", "", `a table's column of token vectors, or none (default: "bow", or the only column of matrices)`)
	f.StringVar(&in.parquet.MaskColumn, "mask-column", "", `a table's column of masks, or none (default: "mask" or "attention_mask")`)
	f.StringVar(&in.parquet.IDColumn, "id-column", "", `a table's column of ids, or none to count from 0 (default: "id", a pandas index, or the only column of strings)`)
	f.StringVar(&in.metadata.Path, "metadata", "", "the documents' metadata, as JSON lines, CSV or Parquet; joined on its id column, or else taken in order")
	f.StringVar(&in.metadata.IDColumn, "metadata-id-column", "", `the column of ids in --metadata, or none to take the rows in order (default: "id", a name like "docid", or a column that has the ids)`)
	f.StringToStringVar(&in.metadata.Types, "metadata-types", nil, "`COLUMN=TYPE`,… for a CSV file of metadata: "+textio.ColumnTypes)
	f.StringVar(&in.parquet.MetadataColumns, "metadata-columns", "", "the columns `A,B` of a table to keep as metadata, or all")
	f.StringVar(&in.options.Clusters, "clusters", "", "a cluster number for each document, such as its IVF list")
}

func (in *inputs) open() (*importer.Source, error) {
	source, err := in.openVectors()
	switch m := in.metadata; {
	case err != nil:
		return nil, err
	case m.Path != "" && m.Path != importer.None:
		return source, source.AddMetadata(m)
	case m.IDColumn != "" || m.Types != nil:
		return nil, errors.New("--metadata-id-column and --metadata-types need --metadata FILE")
	}
	return source, nil
}

func (in *inputs) openVectors() (*importer.Source, error) {
	noArrays, noTable := in.arrays == importer.Arrays{}, in.parquet == importer.Parquet{} && in.arrow == ""
	switch {
	case in.plaid != "" && noTable && in.arrays == importer.Arrays{IDs: in.arrays.IDs}:
		return importer.OpenPlaid(importer.Plaid{Dir: in.plaid, IDs: in.arrays.IDs, SkipMetadata: in.metadata.Path != ""})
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

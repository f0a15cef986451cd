// Package importer fills a store from embeddings as people hold them: NumPy's
// .npy and .npz, safetensors, Parquet, Arrow and FastPlaid indexes.
//
// [OpenArrays], [OpenParquet], [OpenArrow] and [OpenPlaid] check every header and count,
// and return a [Source]. [Source.AddMetadata] joins a file of metadata to it.
// [Pack] makes a new store from it, and [Put] adds it to an existing
// one. Both stream, so a source may be far larger than memory, and both leave
// nothing behind if they fail.
//
// Errors name the file and the place in it. Rows of arrays count from 0, as in
// NumPy, and lines of text from 1. Bad input matches [index.ErrInvalid], and a
// failure of the system its errno.
package importer

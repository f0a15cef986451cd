package export

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/base"
)

// metadataChunk is the number of documents that are read at once. They have at most 256 MiB of metadata.
const metadataChunk = 256

// writeMetadata writes a line of JSON for each document. It leaves no file if no document has metadata.
func (x *exporter) writeMetadata(ctx context.Context, path string) (err error) {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out, allEmpty := bufio.NewWriter(file), true // Flush reports any failure
	for from := 0; from < x.keys.Len() && err == nil; from += metadataChunk {
		var objects []base.Metadata
		objects, err = x.collection.GetMetadata(ctx, &base.MetadataLookup{Keys: x.keys.Slice(from, min(from+metadataChunk, x.keys.Len()))})
		for i, object := range objects {
			allEmpty = allEmpty && object == "{}"
			fmt.Fprintln(out, lineOf(x.keys.At(from+i), object))
		}
	}
	if err = errors.Join(err, out.Flush(), file.Close()); err == nil && allEmpty {
		return os.Remove(path)
	}
	return err
}

// lineOf puts an id before an object's own fields. If pack could mistake one of those fields for the id or for a
// wrapper, the object is wrapped as {"id": …, "metadata": {…}} instead.
func lineOf(key gds.Key, object base.Metadata) string {
	id, _ := json.Marshal(key.String()) // a string cannot fail
	var fields map[string]json.RawMessage
	if object == "{}" {
		return fmt.Sprintf(`{"id":%s}`, id)
	}
	if object.Decode(&fields) != nil || fields["id"] != nil || fields["metadata"] != nil {
		return fmt.Sprintf(`{"id":%s,"metadata":%s}`, id, object)
	}
	return fmt.Sprintf(`{"id":%s,%s`, id, strings.TrimPrefix(string(object), "{"))
}

package server

import (
	"compress/gzip"
	"encoding/binary"
	"io"
	"net"
	"net/http"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// decompress returns a body and its size without gzip, and removes the header that named gzip. Connect
// could decompress too, but it could not set memory aside as the body grows, and it reads past the limit.
func (t *ticket) decompress(header http.Header, body net.Buffers, size, limit int64) (net.Buffers, int64, error) {
	inflate := func() (net.Buffers, int64, error) {
		reader, err := gzip.NewReader(&body)
		if err != nil {
			return nil, 0, invalid.Errorf("the body: %w", err)
		}
		return receive(reader, limit, t.reserve)
	}
	switch {
	case header.Get("Content-Encoding") == "gzip":
		header.Del("Content-Encoding")
		return inflate()
	case header.Get("Grpc-Encoding") == "gzip":
		header.Del("Grpc-Encoding")
		// A gRPC message has a prefix: one byte that is 1 if the message is compressed, and four for its length.
		const prefixBytes = 5
		if size < prefixBytes || body[0][0] != 1 {
			break
		}
		_, _ = io.CopyN(io.Discard, &body, prefixBytes) // the body is in memory, and long enough
		message, size, err := inflate()
		return append(net.Buffers{binary.BigEndian.AppendUint32([]byte{0}, uint32(size))}, message...), size, err
	}
	return body, size, nil
}

package natstest

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats-server/v2/server/archive"
	"github.com/nats-io/nats.go/jetstream"
)

// CreateStreamAt creates a stream with one message, as if the server's clock had shown the given time. The
// header is in NATS's text form, such as "Name: value". Only a backup can give a message its timestamp.
func (s *Server) CreateStreamAt(at time.Time, config jetstream.StreamConfig, header string, data []byte) {
	var backup bytes.Buffer
	compressor := s2.NewWriter(&backup)
	files := archive.NewWriter(compressor)
	add := func(file archive.Header, contents string) {
		file.PayloadSize = int64(len(contents)) - file.HeaderSize
		dt.Check(s.tb, files.WriteHeader(&file))
		_, err := files.Write([]byte(contents))
		dt.Check(s.tb, err)
	}
	header = "NATS/1.0\r\n" + header + "\r\n\r\n"
	add(archive.Header{Name: "state.json"}, `{"messages": 1, "first_seq": 1, "last_seq": 1}`)
	add(archive.Header{Name: config.Subjects[0], HeaderSize: int64(len(header)), Timestamp: at.UnixNano(), Sequence: 1}, header+string(data))
	dt.Check(s.tb, errors.Join(files.WriteHeader(new(archive.Header)), files.Close(), compressor.Close())) // an empty header ends a backup

	var serversConfig server.StreamConfig
	text, err := json.Marshal(config)
	dt.Check(s.tb, errors.Join(err, json.Unmarshal(text, &serversConfig)))
	_, err = s.running.Load().GlobalAccount().RestoreStreamV2(&serversConfig, &backup)
	dt.Check(s.tb, err)
}

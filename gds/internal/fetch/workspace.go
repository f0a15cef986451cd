package fetch

import (
	"errors"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/decode"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/score"
	"github.com/gdsembed/gdsembed/parse"
)

// Workspace is what one piece needs to put records through the device.
type Workspace struct {
	dev *device.Device
	// Once a store has been converted, requests on earlier snapshots still bring fp16 records, and
	// matrices that were read always are fp16. So there is a set of kernels for that, and one for
	// the latest other codec.
	plain, encoded *kernels

	piece   Piece
	job     parse.Job
	pairs   []score.Pair
	decodes []decode.Record
	wanted  []cache.Wanted
	slots   []cache.Slot
}

// kernels work on the records of one codec.
type kernels struct {
	codec    *codec.Codec
	splitter *parse.Splitter
	scorer   *score.Scorer
	decoder  *decode.Decoder // nil for fp16
}

// NewWorkspace returns a workspace that is ready for records of a codec.
func NewWorkspace(dev *device.Device, c *codec.Codec) (*Workspace, error) {
	w := &Workspace{dev: dev}
	if _, err := w.kernelsFor(c); err != nil {
		return nil, err
	}
	return w, nil
}

// Close frees the workspace's GPU resources.
func (w *Workspace) Close() error { return errors.Join(w.plain.close(), w.encoded.close()) }

func (w *Workspace) kernelsFor(c *codec.Codec) (_ *kernels, err error) {
	switch {
	case !c.Lossy():
		if w.plain == nil {
			w.plain, err = newKernels(w.dev, c)
		}
		return w.plain, err
	case w.encoded == nil || w.encoded.codec != c:
		old := w.encoded
		w.encoded, err = newKernels(w.dev, c)
		err = errors.Join(err, old.close())
	}
	return w.encoded, err
}

func newKernels(dev *device.Device, c *codec.Codec) (_ *kernels, err error) {
	k := &kernels{codec: c}
	// To the splitter, which verifies and copies it, an encoded token is just so many 16-bit words.
	k.splitter, err = parse.NewSplitter(dev, c.CLS, c.TokenBytes()/half.Bytes)
	if err != nil {
		return nil, err
	}
	k.scorer, err = score.New(dev, c)
	if err != nil {
		return nil, errors.Join(err, k.splitter.Close())
	}
	if c.Lossy() {
		k.decoder, err = decode.New(dev, c)
	}
	if err != nil {
		return nil, errors.Join(err, k.close())
	}
	return k, nil
}

func (k *kernels) close() error {
	if k == nil {
		return nil
	}
	return errors.Join(k.splitter.Close(), k.scorer.Close(), k.decoder.Close())
}

// split does a job on records of a codec. Encoded tokens reach the BOW matrix through the decoder,
// once the splitter has verified them.
func (w *Workspace) split(c *codec.Codec, job *parse.Job) error {
	k, err := w.kernelsFor(c)
	if err != nil {
		return err
	}
	if !c.Lossy() || job.BOW.Size() == 0 {
		return k.splitter.Split(job)
	}
	matrix := job.BOW
	job.BOW = device.Buffer{}
	if err := k.splitter.Split(job); err != nil {
		return err
	}
	w.decodes = resize(w.decodes, len(job.Records))
	for i, r := range job.Records {
		w.decodes[i] = decode.Record{Offset: r.Offset + int64(c.CLSBytes()), Row: r.BOWRow, Tokens: int64(r.Tokens)}
	}
	return k.decoder.Decode(job.Source, matrix, w.decodes, job.PadTo)
}

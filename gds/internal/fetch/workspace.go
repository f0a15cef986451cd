package fetch

import (
	"errors"
	"slices"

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
	// kernels has a set for each recently used record layout, the most recent first. Stores that share a
	// runtime may differ, and matrices that were read are fp16 whatever their store's encoding.
	kernels []*kernels

	piece   Piece
	job     parse.Job
	pairs   []score.Pair
	decodes []decode.Record
	wanted  []cache.Wanted
	slots   []cache.Slot
}

// mostLayouts bounds the sets of kernels in a workspace, each of which has streams and pinned memory on a GPU.
const mostLayouts = 8

// kernels work on records of one layout: one shape and one number of bits.
type kernels struct {
	layout   [3]int
	splitter *parse.Splitter
	scorer   *score.Scorer
	// The decoder holds the tables of one store's codec, so it is made when that store's records are read.
	decoder *decode.Decoder
	decodes *codec.Codec
}

// NewWorkspace returns a workspace, which makes its kernels when they are first needed.
func NewWorkspace(dev *device.Device) *Workspace { return &Workspace{dev: dev} }

// Warm makes the kernels for a codec now, so that the first request does not wait for them.
func (w *Workspace) Warm(c *codec.Codec) error {
	_, err := w.kernelsFor(c)
	return err
}

// Close frees the workspace's GPU resources.
func (w *Workspace) Close() (err error) {
	for _, k := range w.kernels {
		err = errors.Join(err, k.close())
	}
	return err
}

func (w *Workspace) kernelsFor(c *codec.Codec) (*kernels, error) {
	layout := [3]int{c.CLS, c.Width, c.Bits}
	if i := slices.IndexFunc(w.kernels, func(k *kernels) bool { return k.layout == layout }); i >= 0 {
		k := w.kernels[i]
		copy(w.kernels[1:], w.kernels[:i])
		w.kernels[0] = k
		return k, nil
	}
	// To the splitter, which verifies and copies it, an encoded token is just a row of 16-bit words.
	splitter, err := parse.NewSplitter(w.dev, c.CLS, c.TokenBytes()/half.Bytes)
	if err != nil {
		return nil, err
	}
	k := &kernels{layout: layout, splitter: splitter}
	if k.scorer, err = score.New(w.dev, c); err != nil {
		return nil, errors.Join(err, splitter.Close())
	}
	if w.kernels = slices.Insert(w.kernels, 0, k); len(w.kernels) > mostLayouts {
		err, w.kernels = w.kernels[mostLayouts].close(), w.kernels[:mostLayouts]
	}
	return k, err
}

func (k *kernels) useDecoder(dev *device.Device, c *codec.Codec) error {
	if k.decodes == c {
		return nil
	}
	next, err := decode.New(dev, c)
	if err != nil {
		return err
	}
	old := k.decoder
	k.decoder, k.decodes = next, c
	return old.Close()
}

func (k *kernels) close() error {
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
	if err := k.useDecoder(w.dev, c); err != nil {
		return err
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

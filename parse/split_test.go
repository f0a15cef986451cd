package parse_test

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/gdsembed/gdsembed/device"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/synth"
	"github.com/gdsembed/gdsembed/parse"
)

// sample is random records, and the bytes that splitting them must give.
type sample struct {
	records                  []parse.Record
	source, cls, bow, copies []byte
}

func newSample(r *rand.Rand, clsWidth, bowWidth, padTo int, tokens []int) sample {
	var s sample
	poison := func(data []byte) []byte { return append(data, bytes.Repeat([]byte{dt.Poison}, 16-len(data)%16)...) }
	row := 0
	for i, n := range tokens {
		record := dt.RandomBytes(r, 2*(clsWidth+n*bowWidth))
		s.records = append(s.records, parse.Record{
			Offset: int64(len(s.source)), CLSRow: int64(i), BOWRow: int64(row), CopyTo: -1,
			Tokens: int32(n), Checksum: crc32.Checksum(record, crc32.MakeTable(crc32.Castagnoli)),
		})
		s.source = poison(append(s.source, record...))
		s.cls = append(s.cls, record[:2*clsWidth]...)
		s.bow = append(append(s.bow, record[2*clsWidth:]...), make([]byte, 2*bowWidth*max(padTo-n, 0))...)
		row += max(n, padTo)
		if i%2 == 0 {
			s.records[i].CopyTo = int64(len(s.copies))
			s.copies = poison(append(s.copies, record...))
		}
	}
	return s
}

func newSplitter(tb testing.TB, dev *device.Device, clsWidth, bowWidth int) *parse.Splitter {
	splitter, err := parse.NewSplitter(dev, clsWidth, bowWidth)
	dt.Check(tb, err)
	tb.Cleanup(func() { dt.Check(tb, splitter.Close()) })
	return splitter
}

func (s sample) job(tb testing.TB, dev *device.Device, padTo int) *parse.Job {
	return &parse.Job{
		Source: dt.Upload(tb, dev, s.source), Records: s.records, Verify: true, PadTo: padTo,
		CLS: dt.Poisoned(tb, dev, int64(len(s.cls))), BOW: dt.Poisoned(tb, dev, int64(len(s.bow))),
		Copy: dt.Poisoned(tb, dev, int64(len(s.copies))),
	}
}

func TestSplitMixedSizes(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		r := rand.New(rand.NewPCG(2, 1))
		for _, c := range []struct{ cls, bow, records, longest int }{
			{128, 32, 300, 180}, {0, 128, 20, 1030}, {768, 0, 9, 0}, {1, 1, 5000, 20}, {3, 7, 200, 700},
			{8, 5, 50, 40}, {0, 8, 300, 600}, {8192, 8192, 3, 9}, {0, 1, 3, 65535},
		} {
			for _, padTo := range []int{0, c.longest} {
				t.Run(fmt.Sprint(c, padTo), func(t *testing.T) {
					tokens := []int{0, c.longest}
					for len(tokens) < c.records {
						tokens = append(tokens, r.IntN(c.longest+1))
					}
					s := newSample(r, c.cls, c.bow, padTo, tokens)
					job := s.job(t, dev, padTo)
					dt.Check(t, newSplitter(t, dev, c.cls, c.bow).Split(job))
					dt.Equal(t, "CLS", job.CLS, s.cls)
					dt.Equal(t, "BOW", job.BOW, s.bow)
					dt.Equal(t, "copies", job.Copy, s.copies)
				})
			}
		}
	})
}

func TestSplitIntoUnalignedMatrices(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		s := newSample(rand.New(rand.NewPCG(2, 2)), 16, 8, 9, []int{4, 9, 0})
		job := s.job(t, dev, 9)
		whole := dt.Poisoned(t, dev, int64(len(s.bow))+4)
		var err error
		job.BOW, err = whole.Slice(2, int64(len(s.bow)))
		dt.Check(t, errors.Join(err, newSplitter(t, dev, 16, 8).Split(job)))
		edge := []byte{dt.Poison, dt.Poison}
		dt.Equal(t, "BOW", whole, bytes.Join([][]byte{edge, s.bow, edge}, nil))
	})
}

func TestSplitFindsAFlipInAnyByte(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		s := newSample(rand.New(rand.NewPCG(2, 3)), 3, 7, 0, []int{5, 170})
		job, splitter := s.job(t, dev, 0), newSplitter(t, dev, 3, 7)
		for i := range 2 * (3 + 170*7) {
			at := int(s.records[1].Offset) + i
			s.source[at] ^= 1 << (i % 8)
			dt.Check(t, job.Source.Upload(s.source))
			if damage, ok := errors.AsType[*parse.ChecksumError](splitter.Split(job)); !ok || damage.Record != 1 {
				t.Fatalf("a flip in byte %d gave %v", i, damage)
			}
			s.source[at] ^= 1 << (i % 8)
		}
		job.Verify = false
		dt.Check(t, splitter.Split(job))
	})
}

func TestSplitRefusesBeforeWriting(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		for name, spoil := range map[string]func(*parse.Job, *parse.Record){
			"offset":     func(_ *parse.Job, r *parse.Record) { r.Offset = 1 << 62 },
			"alignment":  func(_ *parse.Job, r *parse.Record) { r.Offset -= 2 },
			"tokens":     func(_ *parse.Job, r *parse.Record) { r.Tokens = -1 },
			"CLS row":    func(_ *parse.Job, r *parse.Record) { r.CLSRow = 2 },
			"BOW row":    func(_ *parse.Job, r *parse.Record) { r.BOWRow++ },
			"copy":       func(_ *parse.Job, r *parse.Record) { r.CopyTo = 16 },
			"short pad":  func(j *parse.Job, _ *parse.Record) { j.PadTo = 3 },
			"freed data": func(j *parse.Job, _ *parse.Record) { _ = j.Source.Free() },
		} {
			s := newSample(rand.New(rand.NewPCG(2, 4)), 8, 8, 0, []int{2, 4})
			job := s.job(t, dev, 0)
			spoil(job, &job.Records[1])
			if newSplitter(t, dev, 8, 8).Split(job) == nil {
				t.Errorf("%s: accepted", name)
			}
			dt.Equal(t, name, job.CLS, bytes.Repeat([]byte{dt.Poison}, len(s.cls)))
		}
	})
}

// BenchmarkSplit is the whole call for 1,000 colberter records, checksums on.
func BenchmarkSplit(b *testing.B) {
	dev := dt.Open(b, dt.Last())
	profile, err := synth.Lookup("colberter")
	dt.Check(b, err)
	tokens := make([]int, 1000)
	for id := range tokens {
		tokens[id] = profile.Tokens(1, int64(id))
	}
	s := newSample(rand.New(rand.NewPCG(2, 5)), 128, 32, 0, tokens)
	job, splitter := s.job(b, dev, 0), newSplitter(b, dev, 128, 32)
	job.Copy = device.Buffer{}
	pinned, err := dev.AllocPinned(int64(len(s.source)))
	dt.Check(b, errors.Join(err, pinned.Upload(s.source)))
	defer func() { dt.Check(b, pinned.Free()) }()
	for name, source := range map[string]device.Buffer{"from_device": job.Source, "from_pinned": pinned} {
		b.Run(name, func(b *testing.B) {
			job.Source = source
			for b.Loop() {
				dt.Check(b, splitter.Split(job))
			}
			dt.Equal(b, "BOW", job.BOW, s.bow)
		})
	}
}

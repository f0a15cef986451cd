package metafile

import (
	"cmp"
	"sort"

	"github.com/gdsembed/gdsembed/internal/view"
)

// mostFrequentTerms is the most bitmaps of single terms that are joined for one range of postings. With
// more, the bitmaps of the higher levels are quicker.
const mostFrequentTerms = 12

// rowSum adds the rows of ranges of postings to a bitmap.
type rowSum struct {
	*Reader
	bitmap []uint64
	stored [][]uint64 // the file's bitmaps, which finish adds
}

func (s *rowSum) finish() { union(s.bitmap, s.stored...) }

// add adds the rows of a range that starts and ends between terms.
func (s *rowSum) add(postings postingRange) error {
	if postings.to-postings.from < chunkPostings(s.Rows) {
		return s.addRows(postings)
	}
	frequent, err := read[postingRange](s.Reader, frequentSection, 0, s.sizes[frequentSection]/int64(view.Size[postingRange]()))
	first := sort.Search(len(frequent), func(i int) bool { return frequent[i].from >= postings.from })
	end := sort.Search(len(frequent), func(i int) bool { return frequent[i].to > postings.to })
	for i := first; i < end && end-first <= mostFrequentTerms && err == nil; i++ {
		err = cmp.Or(s.addChunks(levels-1, postingRange{postings.from, frequent[i].from}), s.addStored(frequentBitmapsSection, int64(i)))
		postings.from = frequent[i].to
	}
	return cmp.Or(err, s.addChunks(levels-1, postings))
}

// addChunks uses the bitmaps of a level that lie wholly in a range, and leaves both ends to the levels below.
func (s *rowSum) addChunks(level int, postings postingRange) error {
	if level < 0 {
		return s.addRows(postings)
	}
	size := chunkPostings(s.Rows)
	for range level {
		size *= fanOut
	}
	first, end := (postings.from+size-1)/size, postings.to/size
	if first >= end {
		return s.addChunks(level-1, postings)
	}
	for chunk := first; chunk < end; chunk++ {
		if err := s.addStored(bitmapsSection+level, chunk); err != nil {
			return err
		}
	}
	return cmp.Or(s.addChunks(level-1, postingRange{postings.from, first * size}), s.addChunks(level-1, postingRange{end * size, postings.to}))
}

func (s *rowSum) addStored(section int, number int64) error {
	words := int64(len(s.bitmap))
	stored, err := read[uint64](s.Reader, section, number*words, words)
	if err == nil {
		s.stored = append(s.stored, stored)
	}
	return err
}

func (s *rowSum) addRows(postings postingRange) error {
	rows, err := read[uint32](s.Reader, postingsSection, postings.from, postings.to-postings.from)
	if !setBits(s.bitmap, rows) {
		return s.malformed()
	}
	return err
}

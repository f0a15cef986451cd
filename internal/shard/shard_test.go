package shard

import "testing"

// The values are Python's zlib.crc32(id.encode()) % count.
func TestTheRuleNeverChanges(t *testing.T) {
	for id, want := range map[string]int{"0": 209, "42": 288, "doc-7": 220, "naïve": 174} {
		if got := Of(id, 1000); got != want {
			t.Errorf("%q is in shard %d, want %d", id, got, want)
		}
	}
}

func TestParse(t *testing.T) {
	if got, err := Parse("2/3"); got != (Shard{2, 3}) || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "1", "3/3", "-1/3", "0/0", "0/1025", "1/2/3"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}

package cli

import (
	"os"
	"regexp"
	"testing"
)

func TestTheVersionHeadsTheChangelog(t *testing.T) {
	changelog, err := os.ReadFile("../../../CHANGELOG.md")
	if err != nil {
		t.Fatal(err)
	}
	if first := regexp.MustCompile(`(?m)^## \S+`).Find(changelog); string(first) != "## "+Version {
		t.Errorf("the changelog's first section is %q, but Version is %s", first, Version)
	}
}

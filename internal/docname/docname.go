// Package docname holds the rule for string ids, for the store and for what reads and prints them.
package docname

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// MaxBytes is the length of the longest name.
const MaxBytes = 1024

// Check admits only names that survive as one line of a text file, whose ends readers trim.
func Check(name string) error {
	breaksLine := func(r rune) bool { return unicode.IsControl(r) || unicode.In(r, unicode.Zl, unicode.Zp) }
	switch {
	case name == "":
		return invalid.Errorf("the name is empty")
	case len(name) > MaxBytes:
		return invalid.Errorf("%.40q… has %d bytes, over the limit of %d", name, len(name), MaxBytes)
	case !utf8.ValidString(name):
		return invalid.Errorf("%.100q is not UTF-8", name)
	case strings.ContainsFunc(name, breaksLine):
		return invalid.Errorf("%.100q holds a tab, a line break or another control character", name)
	case strings.TrimSpace(name) != name:
		return invalid.Errorf("%.100q starts or ends with white space", name)
	}
	return nil
}

// HasSpace reports whether a name is more than one field of a TREC run. Format 1 has no such names.
func HasSpace(name string) bool { return strings.ContainsFunc(name, unicode.IsSpace) }

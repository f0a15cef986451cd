package importer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/textio"
)

// None takes the place of a path or a column's name to say that the input has no such part. The importer then
// does not look for the part.
const None = "none"

var (
	nameWords = regexp.MustCompile(`[a-z]+`)
	// partWord matches a word that names a part of a corpus, such as its masks, rather than the corpus itself.
	partWord = regexp.MustCompile(`^(cls|bow|tokens?|emb(s|eds|eddings?)?|vec(s|tors?)|padded|last|hidden|states?|attention|attn|masks?|(doc)?len(s|gths?)?|ids)$`)
	// shardWord belongs in the name of a file that holds many documents.
	shardWord = regexp.MustCompile(`^(docs|documents|passages|queries|corpus|train|test|dev|data|part|shard|batch|rank|of|fp|bf)$`)
)

// subject returns what is left of a name without its numbers and part words: "doc" for both
// doc_embeddings and doc_mask, and "" for attention_mask.
func subject(name string) string {
	words := slices.DeleteFunc(nameWords.FindAllString(strings.ToLower(name), -1), partWord.MatchString)
	return strings.TrimSuffix(strings.Join(words, " "), "s")
}

// namesAPart reports whether a name such as bow, doc_embeddings or part-0003 stands for a part of a
// corpus. Such a name is not taken for a document's id.
func namesAPart(name string) bool {
	words := nameWords.FindAllString(strings.ToLower(name), -1)
	rest := slices.DeleteFunc(slices.Clone(words), func(w string) bool { return partWord.MatchString(w) || shardWord.MatchString(w) })
	return len(rest) < len(words) && slices.Contains([]string{"", "doc", "document", "passage", "query"}, strings.Join(rest, " "))
}

// idCandidate is a column or an array that has an integer or a string for each document.
type idCandidate struct {
	name   string
	isText bool
}

var (
	likeAnID = regexp.MustCompile(`(?i)(ids?|key|index|idx)$|^__index_level_`)
	// neverIDs names a document's contents.
	neverIDs = regexp.MustCompile(`(?i)(^|_)(text|contents?|body|passage|sentence|caption|abstract)s?$|^(input|token|token_type|position)_ids$`)
)

// chooseIDs returns the name of the candidate that holds the ids, or "" if the documents have none.
// Integers under an unfamiliar name are never chosen: if they were row numbers, a put would replace the
// wrong documents.
func chooseIDs(candidates []idCandidate) (string, error) {
	var sure, possible []idCandidate
	for _, c := range candidates {
		switch {
		case textio.IsIDHeading(c.name):
			sure = append(sure, c)
		case !neverIDs.MatchString(c.name) && (c.isText || likeAnID.MatchString(c.name)):
			possible = append(possible, c)
		}
	}
	if len(sure) > 0 {
		possible = sure
	}
	switch {
	case len(possible) == 0:
		return "", nil
	case len(possible) > 1:
		return "", fmt.Errorf("both %.60q and %.60q could hold the ids", possible[0].name, possible[1].name)
	case len(sure) == 0 && !possible[0].isText:
		return "", fmt.Errorf("%.60q could hold the ids, or other numbers", possible[0].name)
	}
	return possible[0].name, nil
}

package bus

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// urlStart matches the scheme of each URL in a list, with the comma before it.
var urlStart = regexp.MustCompile(`(?:^|,)\s*((?:nats|tls|wss?)://)`)

// escapeCredentials returns a list of URLs in which users, passwords and tokens are escaped, so that they
// may contain characters such as "/" and ",". Its error never quotes a URL, which would print the password.
func escapeCredentials(list string) (string, error) {
	var urls []string
	schemes := urlStart.FindAllStringSubmatch(list, -1)
	for i, rest := range urlStart.Split(list, -1) {
		if i > 0 {
			urls = append(urls, strings.Split(schemes[i-1][1]+escapeUser(rest), ",")...)
			continue
		}
		for schemeless := range strings.SplitSeq(rest, ",") {
			urls = append(urls, escapeUser(strings.TrimSpace(schemeless)))
		}
	}
	for _, text := range urls {
		if !strings.Contains(text, "://") {
			text = "nats://" + strings.TrimSpace(text)
		}
		if _, err := url.Parse(strings.TrimSpace(text)); err != nil {
			return "", invalid.Errorf("a NATS server's URL is malformed: write it as nats://USER:PASSWORD@HOST:PORT")
		}
	}
	return strings.Join(urls, ","), nil
}

// escapeUser escapes what comes before the last "@" of a URL that has no scheme.
func escapeUser(text string) string {
	at := strings.LastIndex(text, "@")
	if at < 0 {
		return text
	}
	parts := strings.SplitN(text[:at], ":", 2)
	for i, part := range parts {
		if plain, err := url.PathUnescape(part); err == nil { // the user has escaped it already
			part = plain
		}
		parts[i] = strings.ReplaceAll(url.User(part).String(), ",", "%2C")
	}
	return strings.Join(parts, ":") + text[at:]
}

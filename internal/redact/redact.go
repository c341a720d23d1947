// Package redact masks the secrets in connection strings, so that they can be printed.
package redact

import (
	"regexp"
	"strings"
)

const mask = "xxxxx"

var (
	querySecret   = regexp.MustCompile(`(?i)([?&][\w.-]*` + secretName + `=)[^&]*`)
	keywordSecret = regexp.MustCompile(`(?i)((?:^|\s)[\w.-]*` + secretName + `\s*=\s*)(?:'(?:\\.|[^'\\])*'?|(?:\\.|\S)*)`)
	scheme        = regexp.MustCompile(`(?:^|,)\s*[a-zA-Z][a-zA-Z0-9+.-]*://`)
)

const secretName = `(?:password|passwd|pwd|pass|secret|token)`

// URL masks the passwords and tokens in a URL, a comma-separated list of URLs, or a
// keyword/value string. It works on the text, because the string that most needs printing is
// the one that doesn't parse, and where it is in doubt it masks too much.
func URL(s string) string {
	var out strings.Builder
	from, prefix := 0, ""
	for _, at := range scheme.FindAllStringIndex(s, -1) {
		out.WriteString(maskAddress(prefix, s[from:at[0]]))
		from, prefix = at[1], s[at[0]:at[1]]
	}
	out.WriteString(maskAddress(prefix, s[from:]))
	return out.String()
}

// maskAddress masks one address, given as its scheme, if any, and the rest.
func maskAddress(prefix, rest string) string {
	rest = keywordSecret.ReplaceAllString(rest, "${1}"+mask)
	if query := strings.IndexByte(rest, '?'); query >= 0 {
		rest = rest[:query] + querySecret.ReplaceAllString(rest[query:], "${1}"+mask)
	}
	at := strings.LastIndexByte(rest, '@')
	if at < 0 {
		return prefix + rest
	}
	if user, _, ok := strings.Cut(rest[:at], ":"); ok {
		return prefix + user + ":" + mask + rest[at:]
	}
	if strings.Contains(prefix, "postgres") || strings.Contains(rest[:at], "=") && prefix == "" {
		return prefix + rest // a user's name, where elsewhere it would be a token
	}
	return prefix + mask + rest[at:]
}

package redact

import (
	"regexp"
	"strings"
)

var (
	accountInText = regexp.MustCompile(`(://[^\s:/@"']*:)[^\s/"']+@`)
	// settingInText matches password=x as a connection string or a query has it, and "password": "x" as JSON does.
	settingInText = regexp.MustCompile(`(?i)(` + longSecretName + `=)(?:'[^']*'|"[^"]*"|[^\s&;,"']+)|(` + longSecretName + `"\s*:\s*")(?:\\.|[^"\\])*`)
	secretHeader  = regexp.MustCompile(`(?i)(?:authorization|cookie|api[-_]?key|` + longSecretName + `)$`)
)

// longSecretName leaves out "pass", which is an everyday word.
const longSecretName = `(?:password|passwd|pwd|secret|token)`

// Text masks the passwords that can be recognised in free text, such as an error or a body.
func Text(s string) string {
	// The searches spare most texts the much slower expressions.
	if strings.Contains(s, "://") && strings.Contains(s, "@") {
		s = accountInText.ReplaceAllString(s, "${1}"+mask+"@")
	}
	lower := strings.ToLower(s)
	for _, word := range [...]string{"passw", "pwd", "secret", "token"} {
		if strings.Contains(lower, word) {
			return settingInText.ReplaceAllString(s, "${1}${2}"+mask)
		}
	}
	return s
}

// Header is [Text] for a header's value, all of which is masked if its name says that it is a secret.
func Header(name, value string) string {
	if secretHeader.MatchString(name) {
		return mask
	}
	return Text(value)
}

// Package doccheck_test keeps the manual true to the code.
package doccheck_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var module = os.DirFS("../../..")

// filesEnding returns the text of each file with that extension, by its path.
func filesEnding(t *testing.T, extension string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(module, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && entry.Name() == ".git": // In a worktree it is a file, and SkipDir would skip its siblings.
			return fs.SkipDir
		case path.Ext(name) != extension:
			return nil
		}
		text, err := fs.ReadFile(module, name)
		files[name] = string(text)
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func unindented(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestEverySnippetIsCodeThatCompiles(t *testing.T) {
	var compiled strings.Builder
	for _, code := range filesEnding(t, ".go") {
		compiled.WriteString(unindented(code))
	}
	snippets, found := regexp.MustCompile("(?s)```go\n(.*?)```"), 0
	for page, text := range filesEnding(t, ".md") {
		for _, snippet := range snippets.FindAllStringSubmatch(text, -1) {
			found++
			assert.True(t, strings.Contains(compiled.String(), unindented(snippet[1])), "%s has a snippet that no Go file has:\n%s", page, snippet[1])
		}
	}
	assert.Positive(t, found)
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages := filesEnding(t, ".md")
	links, headings := regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)]+))?\)`), regexp.MustCompile(`(?m)^#+ (.*)$`)
	code, unlinkable := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`"), regexp.MustCompile(`[^a-z0-9 -]`)
	for page, text := range pages {
		for _, link := range links.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			target := page
			if link[1] != "" {
				target = path.Join(path.Dir(page), link[1])
			}
			_, err := fs.Stat(module, target)
			if !assert.NoError(t, err, page) || link[2] == "" {
				continue
			}
			var anchors []string
			for _, heading := range headings.FindAllStringSubmatch(pages[target], -1) {
				anchors = append(anchors, strings.ReplaceAll(unlinkable.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, link[2], "%s links to a heading of %s", page, target)
		}
	}
}

package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/redact"
	"github.com/semel-go/semel/internal/text"
)

// A page shows this many characters of a text, and bytes of anything else.
const (
	longestText   = 256 << 10
	longestBinary = 32 << 10
)

type headerView struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	Null  bool   `json:"null,omitempty"`
}

func viewHeaders(headers consumer.Headers) []headerView {
	views := []headerView{}
	for _, h := range headers {
		views = append(views, headerView{h.Name, textOrHex(redact.Header(h.Name, h.Value)), h.Null})
	}
	return views
}

func isText(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
}

func textOrHex(s string) string {
	if isText(s) {
		return s
	}
	return fmt.Sprintf("% x", s)
}

type bodyView struct {
	// Form is "none" for a tombstone, or "json", "text" or "binary".
	Form  string `json:"form"`
	Shown string `json:"shown"`
	Bytes int    `json:"bytes"`
	// Cut and Masked say how Shown differs from the body, other than in layout.
	Cut    bool `json:"cut"`
	Masked bool `json:"masked"`
}

func viewBody(body []byte) bodyView {
	masked := redact.Text(string(body))
	view := bodyView{Form: "text", Bytes: len(body), Masked: masked != string(body)}
	switch {
	case body == nil:
		view.Form = "none"
	case !isText(masked):
		view.Form, view.Shown, view.Cut = "binary", hex.Dump([]byte(masked[:min(len(masked), longestBinary)])), len(masked) > longestBinary
	default:
		if indented, ok := layOut(masked); ok {
			view.Form, masked = "json", indented
		}
		view.Shown = text.Short(masked, longestText)
		view.Cut = view.Shown != masked
	}
	return view
}

// layOut indents JSON, and keeps its numbers and the order of its fields. It leaves
// JSON that is so large or deep that the indents could fill the memory.
func layOut(body string) (string, bool) {
	const deepest = 32
	depth := 0
	for i := 0; i < len(body) && depth <= deepest; i++ {
		switch body[i] {
		case '{', '[':
			depth++
		case '}', ']':
			depth = max(depth-1, 0)
		}
	}
	var indented bytes.Buffer
	if len(body) > longestText || depth > deepest || json.Indent(&indented, []byte(body), "", "  ") != nil {
		return "", false
	}
	return indented.String(), true
}

package console_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/console"
	"github.com/semel-go/semel/consumer"
)

func TestActionsAreRefusedAndChangeNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t).run()
	s.refuse(2, "pay-%d", "no account %d")
	s.awaitLetters(2)
	const all = `{"count":2,"newest":"2999-01-01T00:00:00Z"}`
	usual := s.console(console.Config{})
	readOnly, limited := s.console(console.Config{ReadOnly: true}), s.console(console.Config{Consumers: []string{"audit"}})

	for action, body := range map[string]string{"replay": all, "discard": all, "pause": "{}", "resume": "{}"} {
		path := "/api/" + action + "?consumer=billing"
		assert.Equal(t, http.StatusForbidden, ask(readOnly, "POST", path, body).status)
		assert.Equal(t, http.StatusForbidden, ask(usual, "POST", path, body, "Sec-Fetch-Site", "cross-site").status)
		assert.Equal(t, http.StatusForbidden, ask(usual, "POST", path, body, "Sec-Fetch-Site", "same-site").status)
		assert.Equal(t, http.StatusForbidden, ask(usual, "POST", path, body, "Origin", "http://localhost:8080").status)
		assert.Equal(t, http.StatusNotFound, ask(limited, "POST", path, body).status)
		assert.Equal(t, http.StatusNotFound, ask(usual, "GET", path, body).status)
	}
	for body, cause := range map[string]string{
		`{}`:                                "say which letters",
		`{"count":2}`:                       "say which letters",
		`{"count":1,"id":"misspelt"}`:       "unknown field",
		`{"count":1,"ids":["x"],"rate":-1}`: "negative",
		strings.Replace(all, "{", `{"new_key":"k",`, 1): "for one letter",
	} {
		assert.Contains(t, ask(usual, "POST", "/api/discard?consumer=billing", body).Failure, cause)
	}
	assert.Equal(t, http.StatusNotFound, ask(limited, "GET", "/api/letters?consumer=billing", "").status)
	assert.NotContains(t, string(ask(limited, "GET", "/api/explain?q=pay-0", "").Value), "no account")

	s.awaitLetters(2)
	paused, err := consumer.Paused(t.Context(), s.store, "billing")
	require.NoError(t, err)
	assert.Empty(t, paused)
	assert.EqualValues(t, 1, ask(usual, "POST", "/api/discard?consumer=billing", strings.Replace(all, "2,", "1,", 1)).object()["done"], "never more than was confirmed")
}

func TestEveryReplyHasTheContentPolicy(t *testing.T) {
	t.Parallel()
	handler := newShop(t).console(console.Config{})
	for _, path := range []string{"/", "/main.js", "/icon.svg", "/api/setup", "/api/letters", "/missing"} {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest("GET", path, nil))
		assert.Contains(t, response.Header().Get("Content-Security-Policy"), "default-src 'none'; script-src 'self';", path)
		assert.Equal(t, "nosniff", response.Header().Get("X-Content-Type-Options"), path)
	}
}

func TestABodyIsShownInTheFormThatSuitsIt(t *testing.T) {
	t.Parallel()
	type view struct {
		Form, Shown string
		Cut, Masked bool
	}
	deep, long := strings.Repeat("[", 5000)+strings.Repeat("]", 5000), strings.Repeat("é", 300<<10)
	cases := map[string]view{
		`{"b":1.50,"password":"hunter2"}`: {Form: "json", Shown: "{\n  \"b\": 1.50,\n  \"password\": \"xxxxx\"\n}", Masked: true},
		`{"cut off`:                       {Form: "text", Shown: `{"cut off`},
		deep:                              {Form: "text", Shown: deep},
		long:                              {Form: "text", Shown: long[:512<<10] + "…", Cut: true},
		"\x1b[2J":                         {Form: "binary", Shown: fmt.Sprintf("%-60s|.[2J|\n", "00000000  1b 5b 32 4a")},
	}
	s := newShop(t).run()
	want := map[string]view{}
	for body, view := range cases {
		key := fmt.Sprint("key-", len(want))
		want[key] = view
		s.publish(key, body, "Refuse", "no")
	}
	s.awaitLetters(len(cases))

	handler := s.console(console.Config{})
	var listing struct{ Letters []struct{ ID, Key string } }
	require.NoError(t, json.Unmarshal(ask(handler, "GET", "/api/letters?consumer=billing", "").Value, &listing))
	require.Len(t, listing.Letters, len(cases))
	for _, row := range listing.Letters {
		var letter struct{ Body view }
		require.NoError(t, json.Unmarshal(ask(handler, "GET", "/api/letter?consumer=billing&id="+row.ID, "").Value, &letter))
		assert.Equal(t, want[row.Key], letter.Body)
	}
}

func TestAConsoleNeedsSomethingToShow(t *testing.T) {
	t.Parallel()
	_, err := console.New(console.Config{Broker: newShop(t).source})
	assert.ErrorContains(t, err, "Config.Consumers")
}

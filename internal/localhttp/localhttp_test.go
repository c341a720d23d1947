package localhttp_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/localhttp"
)

func TestOnlyTheTokenUnderALoopbackNameGetsThrough(t *testing.T) {
	listener, err := localhttp.Listen(0)
	require.NoError(t, err)
	ended := make(chan error)
	go func() {
		ended <- listener.Serve(t.Context(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "served ", r.URL.Path) }))
	}()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	address, err := url.Parse(listener.URL())
	require.NoError(t, err)
	require.Equal(t, "127.0.0.1", address.Hostname())

	// Each request goes to the listener, whatever its Host header says.
	get := func(host, path string) string {
		request, err := http.NewRequestWithContext(t.Context(), "GET", "http://"+address.Host+path, nil)
		require.NoError(t, err)
		request.Host = host
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return fmt.Sprint(response.StatusCode, " ", string(body))
	}
	token := address.Path[:len(address.Path)-1]
	for _, host := range []string{address.Host, "localhost:9000", "[::1]:9000", "localhost"} {
		assert.Equal(t, "200 served /api", get(host, token+"/api"), host)
	}
	assert.Equal(t, "200 served /", get(address.Host, token))
	for _, host := range []string{"rebound.example:" + address.Port(), "localhost.example", "127.0.0.1.example"} {
		assert.Regexp(t, "^421 ", get(host, token+"/"), host)
	}
	for _, path := range []string{"/", "/api", token[:len(token)-1] + "/", token + "x/", "/x" + token + "/"} {
		answer := get(address.Host, path)
		assert.Regexp(t, "^403 ", answer, path)
		assert.NotContains(t, answer, token[1:])
	}
}

package semelhttp

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"slices"

	"github.com/semel-go/semel/store"
)

// A response is the [http.ResponseWriter] of a handler. It keeps all that is written,
// since nothing may reach the client before the key is committed.
type response struct {
	status int
	header http.Header
	body   bytes.Buffer
}

func (r *response) Header() http.Header { return r.header }

func (r *response) WriteHeader(status int) {
	if r.status == 0 && status >= http.StatusOK {
		r.status = status
	}
}

func (r *response) Write(data []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	return r.body.Write(data)
}

// final reports whether a retry should get this response again. One that says to come
// back, or to come back with credentials, leaves the key free.
func (r *response) final() bool {
	switch r.status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return false
	}
	return r.status < http.StatusInternalServerError
}

func (r *response) send(w http.ResponseWriter) {
	maps.Copy(w.Header(), r.header)
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body.Bytes()) // The client may have gone.
}

// A stored response is a line with the format's version and the status, and then the
// headers and the body as HTTP/1.1 writes them.
const statusLine = "semelhttp/1 %d\r\n"

// encode leaves out the headers that outer middleware had set, which it sets afresh for
// a retry, and those that belong to one exchange.
func (r *response) encode(outer http.Header) []byte {
	omit := map[string]bool{"Date": true, "Set-Cookie": true, "Connection": true}
	for name, values := range outer {
		omit[name] = omit[name] || slices.Equal(values, r.header[name])
	}
	data := bytes.NewBuffer(fmt.Appendf(make([]byte, 0, 256+r.body.Len()), statusLine, r.status))
	_ = r.header.WriteSubset(data, omit) // A buffer doesn't fail.
	data.WriteString("\r\n")
	data.Write(r.body.Bytes())
	return data.Bytes()
}

func decodeResponse(data []byte) (*response, error) {
	var r response
	in := bufio.NewReaderSize(bytes.NewReader(data), 256)
	if _, err := fmt.Fscanf(in, statusLine, &r.status); err != nil || r.status < http.StatusOK || r.status > 999 {
		return nil, fmt.Errorf("%w: this release of the middleware did not store it", store.ErrResultLost)
	}
	header, err := textproto.NewReader(in).ReadMIMEHeader()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrResultLost, err)
	}
	r.header = http.Header(header)
	_, err = io.Copy(&r.body, in)
	return &r, err
}

package natskv

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

// Where version 1 stores goldenID. Later releases must go on looking there.
const goldenKey = "ab010203.0405060708090a0b0c0d0e0f"

var goldenID = store.ID{0xab, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}

func TestVersionOneIsWrittenAndRead(t *testing.T) {
	t.Parallel()
	conn, js := connect(t, testenv.NATS(t))
	d, err := openDriver(t.Context(), conn, Options{})
	require.NoError(t, err)
	defer d.Close()
	_, err = d.Swap(t.Context(), []store.Write{{ID: goldenID, Token: 9, Data: []byte("record"), Keep: time.Hour + 1}})
	require.NoError(t, err)

	stream, err := js.Stream(t.Context(), "KV_semel")
	require.NoError(t, err)
	assert.Equal(t, "1", stream.CachedInfo().Config.Metadata["semel.format"])
	stored, err := stream.GetLastMsgForSubject(t.Context(), "$KV.semel."+goldenKey)
	require.NoError(t, err)
	assert.Equal(t, "record", string(stored.Data))
	assert.Equal(t, "3601s", stored.Header.Get("Nats-TTL"))

	kv, err := js.KeyValue(t.Context(), "semel")
	require.NoError(t, err)
	revision, err := kv.PutString(t.Context(), goldenKey, "older")
	require.NoError(t, err)
	entries, err := d.Read(t.Context(), []store.ID{goldenID})
	require.NoError(t, err)
	assert.Equal(t, "older", string(entries[0].Data))
	assert.EqualValues(t, revision, entries[0].Revision)
}

func FuzzSubjectAndReply(f *testing.F) {
	f.Add("$KV.semel."+goldenKey, []byte(`{"message":{"seq":7,"data":"eA==","time":"2026-01-01T00:00:00Z"}}`))
	f.Add("$KV.semel.AB010203.04", []byte(`{"error":{"code":404,"err_code":10037}}`))
	f.Add("$KV.other."+goldenKey, []byte(`{"message":{"seq":7,"hdrs":"TkFUUy8xLjANCg=="}}`))
	f.Add("", []byte(`{}`))
	f.Add("", []byte(`{"stream":"KV_semel","seq":7}`))
	f.Add("", []byte(`{"stream":"KV_semel","seq":0,"error":{"code":400,"err_code":10071}}`))
	f.Fuzz(func(t *testing.T, subject string, reply []byte) {
		b := bucket{name: DefaultBucket}
		id, ours := b.id(subject)
		assert.Equal(t, ours, b.subject(id) == subject)

		if entry, err := decodeEntry(id, reply, time.Time{}); err == nil && entry.Found {
			assert.NotZero(t, entry.Revision)
		}
	})
}

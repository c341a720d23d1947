package redis

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

// What version 1 stores. Later releases must go on reading it.
const (
	goldenKey   = "semel:{ab}0102030405060708090a0b0c0d0e0f"
	goldenValue = "sml\x01" + "\x65\x53\xf1\x00" + "\x00\x07\xa1\x20" + "\x11\x22\x33\x44\x55\x66\x77\x88" + "record"
)

var goldenID = store.ID{0xab, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}

func TestVersionOneIsRead(t *testing.T) {
	t.Parallel()
	entry, err := decodeValue(goldenID, []byte(goldenValue), 1_700_000_002*time.Second)
	require.NoError(t, err)
	assert.Equal(t, store.Entry{
		ID: goldenID, Found: true, Revision: 0x1122334455667788, Data: []byte("record"), Age: 1500 * time.Millisecond,
	}, entry)
}

func TestVersionOneIsWritten(t *testing.T) {
	t.Parallel()
	client := connect(t, testenv.StartRedis(t).URL)
	d, err := newDriver(client, Options{})
	require.NoError(t, err)
	_, err = d.Swap(t.Context(), []store.Write{{ID: goldenID, Token: 0x1122334455667788, Data: []byte("record"), Keep: time.Hour}})
	require.NoError(t, err)

	value, err := client.Get(t.Context(), goldenKey).Result()
	require.NoError(t, err)
	assert.Equal(t, goldenValue[:4]+goldenValue[12:], value[:4]+value[12:])
	assert.WithinDuration(t, client.Time(t.Context()).Val(), time.Unix(0, int64(stampOf([]byte(value)))), time.Minute)
	assert.InDelta(t, time.Hour, client.PTTL(t.Context(), goldenKey).Val(), float64(time.Minute))
}

func FuzzStoredKeyAndValue(f *testing.F) {
	f.Add(goldenKey, []byte(goldenValue))
	f.Add("semel:{AB}0102030405060708090a0b0c0d0e0f", []byte(goldenValue[:20]))
	f.Add("semel:{ab}01", []byte("sml\x02"+goldenValue))
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		id, ours := keyspace(DefaultPrefix).id(key)
		assert.Equal(t, ours, keyspace(DefaultPrefix).key(id) == key)

		entry, err := decodeValue(id, value, 0)
		if err != nil {
			require.ErrorIs(t, err, store.ErrNewerFormat)
			return
		}
		assert.True(t, entry.Found, "a value that reads as absent would be overwritten")
		assert.Zero(t, entry.Age)
	})
}

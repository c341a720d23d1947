package keys

import (
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/store/driver"
)

// goldenRecords pins format 1. Every later release must read these bytes.
func goldenRecords() map[string]record {
	const fence = 1_800_000_000_000_000
	scope, fingerprint := Scope{"billing", "payments", "acme"}, canon.Fingerprint{Settings: 7, Sum: [32]byte{1, 2, 3}}
	return map[string]record{
		"a5530101078080e2c4f2a299030000000000001122000000000000334480d88ee16f0000000701020300000000000000000000000000000000000000000000000000000000000201000762696c6c696e67087061796d656e74730461636d6506686f73743a37": {
			state: StateClaimed, alone: true, fence: fence, holder: 0x1122, token: 0x3344, lease: 30 * time.Second,
			fingerprint: fingerprint, history: history{abandoned: 2, abandonedAlone: 1}, scope: scope, detail: []byte("host:7"),
		},
		"a5530102018080e2c4f2a299030000000701020300000000000000000000000000000000000000000000000000000000000762696c6c696e67087061796d656e74730461636d65026f6b": {
			state: StateDone, fence: fence, fingerprint: fingerprint, scope: scope, detail: []byte("ok"),
		},
		"a5530102088080e2c4f2a299030762696c6c696e67087061796d656e74730461636d6500": {
			state: StateDone, resultDropped: true, fence: fence, scope: scope,
		},
		"a5530103028080e2c4f2a29903000002000000000000000500000000000000060762696c6c696e67087061796d656e74730461636d65086e6f2066756e6473": {
			state: StateReleased, fence: fence, history: history{deadLetters: []uint64{5, 6}}, scope: scope, detail: []byte("no funds"),
		},
		"a5530104008080e2c4f2a2990300000000": {state: stateForgotten, fence: fence},
	}
}

func TestRecordsKeepTheirFormat(t *testing.T) {
	for golden, want := range goldenRecords() {
		assert.Equal(t, golden, hex.EncodeToString(want.encode()))
		data, err := hex.DecodeString(golden)
		require.NoError(t, err)
		got, err := decodeRecord(data)
		require.NoError(t, err)
		assert.Equal(t, want, got)

		for cut := range data {
			_, err := decodeRecord(data[:cut])
			require.ErrorIs(t, err, ErrForeignData)
		}
		data[2]++
		_, err = decodeRecord(data)
		assert.ErrorIs(t, err, driver.ErrNewerFormat)
	}
}

func TestIDsKeepTheirValues(t *testing.T) {
	assert.Equal(t, "db968f3e9d6ab7c0f3fd381d860b6b91", Scope{"billing", "payments", ""}.ID("r1").String())
	assert.Equal(t, "db968f3e7192566722ff2df1b08f7161", Scope{"billing", "payments", "acme"}.ID("r1").String())
	assert.Equal(t, "fa55682d8fa48b11011a16ac7176efa0", Scope{"billing", strings.Repeat("t", 300), ""}.ID("\x00\xff").String())
}

func TestDifferentTuplesNeverShareAnID(t *testing.T) {
	long := strings.Repeat("x", 300)
	parts := []string{"", "a", "b", "a:b", "b:c", ":", "\x00", "\x01a", long, long + "y", boundedPart(long)}
	seen := map[driver.ID][4]string{}
	for _, name := range parts {
		for _, topic := range parts {
			for _, tenant := range parts {
				for _, key := range parts {
					id, tuple := Scope{name, topic, tenant}.ID(key), [4]string{name, topic, tenant, key}
					if other, taken := seen[id]; taken {
						t.Fatalf("%q and %q share an ID", tuple, other)
					}
					seen[id] = tuple
				}
			}
		}
	}
}

func FuzzRecord(f *testing.F) {
	for _, r := range goldenRecords() {
		f.Add(r.encode())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decodeRecord(data)
		if err != nil {
			require.True(t, Unmendable(err))
			return
		}
		again, err := decodeRecord(r.encode())
		require.NoError(t, err)
		require.Equal(t, r.encode(), again.encode())
		require.Equal(t, r.detail, again.detail)
	})
}

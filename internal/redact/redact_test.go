package redact_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/internal/redact"
)

func TestSecretsAreMaskedAndTheRestIsKept(t *testing.T) {
	for in, want := range map[string]string{
		"":                                 "",
		"memory:":                          "memory:",
		"sqlite:/var/lib/keys.db":          "sqlite:/var/lib/keys.db",
		"postgres://app@db/shop":           "postgres://app@db/shop",
		"postgres://app:hush@db:5432/shop": "postgres://app:xxxxx@db:5432/shop",
		"postgres://app:h@u/s#h?%@db/shop": "postgres://app:xxxxx@db/shop",
		"postgres://db/shop?password=h@sh&user=me": "postgres://db/shop?password=xxxxx&user=me",
		"postgres://db/shop?user=me&sslpassword=h": "postgres://db/shop?user=me&sslpassword=xxxxx",
		"host=db password=hush user=me":            "host=db password=xxxxx user=me",
		`host=db PASSWORD = 'h \' sh' user=me@org`: "host=db PASSWORD = xxxxx user=me@org",
		"redis://:hush@cache/0":                    "redis://:xxxxx@cache/0",
		"nats://token@a:4222":                      "nats://xxxxx@a:4222",
		"nats://u:hush@a:4222, nats://u:h,sh@b":    "nats://u:xxxxx@a:4222, nats://u:xxxxx@b",
		"kafka://u:hush@a:9092,b:9092?sasl=plain":  "kafka://u:xxxxx@a:9092,b:9092?sasl=plain",
		"u:hush@a:4222":                            "u:xxxxx@a:4222",
	} {
		assert.Equal(t, want, redact.URL(in), in)
	}
}

func FuzzThePasswordLeavesNoTrace(f *testing.F) {
	f.Add("hush")
	f.Add("p@ss/word?#,x://&password=")
	f.Fuzz(func(t *testing.T, password string) {
		u := url.URL{Scheme: "redis", User: url.UserPassword("app", password), Host: "cache"}
		assert.Equal(t, "redis://app:xxxxx@cache", redact.URL(u.String()))
	})
}

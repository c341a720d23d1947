package redact_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/internal/redact"
)

func TestPasswordsInFreeTextAreMasked(t *testing.T) {
	for text, want := range map[string]string{
		"dial postgres://app:s3@cret@db/shop: refused":        "dial postgres://app:xxxxx@db/shop: refused",
		"redis://:s3cret@cache and kafka://u:s3cret@k":        "redis://:xxxxx@cache and kafka://u:xxxxx@k",
		"host=db Password='s3 cret' user=app":                 "host=db Password=xxxxx user=app",
		`Get "https://api/v1?access_token=s3cret&page=2"`:     `Get "https://api/v1?access_token=xxxxx&page=2"`,
		`{"user":"a","db_password" : "s3\"cret","n":1}`:       `{"user":"a","db_password" : "xxxxx","n":1}`,
		"wrong password for ann@example.com at http://a:80/b": "wrong password for ann@example.com at http://a:80/b",
	} {
		assert.Equal(t, want, redact.Text(text))
	}
	assert.Equal(t, "xxxxx", redact.Header("Proxy-Authorization", "Basic s3cret"))
	assert.Equal(t, "pay-1", redact.Header("Idempotency-Key", "pay-1"))
}

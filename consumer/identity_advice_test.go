package consumer

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheAdviceForAKeylessMessageNamesWhatLooksLikeItsID(t *testing.T) {
	header := func(name string) Headers {
		return Headers{{Name: "X-Correlation-Id", Value: "1"}, {Name: name, Value: "1"}}
	}
	for want, m := range map[string]Message{
		`consumer.Field("event_id")`:               {Body: []byte(`{"id":1,"account_id":2,"event_id":"e"}`)},
		`consumer.Field("payload.messageId")`:      {Body: []byte(`{"schema":{},"payload":{"messageId":"m"}}`)},
		`consumer.Header("id")`:                    {Body: []byte(`{"id":1}`), Headers: header("id")},
		`consumer.Header("NServiceBus.MessageId")`: {Body: []byte("\x00"), Headers: header("NServiceBus.MessageId")},
		"send an Idempotency-Key header":           {Body: []byte(`{"paid":true,"id":null,"user_id":1}`), Headers: header("trace-id")},
	} {
		assert.Contains(t, keyAdvice(&m), want)
	}
}

package kafka

import (
	"context"
	"crypto/tls"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestOptionsThatWouldBreakAPromiseAreRefused(t *testing.T) {
	refusal := func(options ...kgo.Opt) error {
		_, err := Config{Brokers: []string{"127.0.0.1:1"}, Options: options}.clientOptions()
		return err
	}
	assert.NoError(t, refusal(kgo.RequestTimeoutOverhead(time.Minute), kgo.Balancers(kgo.RangeBalancer()),
		kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.WithLogger(kgo.BasicLogger(t.Output(), kgo.LogLevelError, nil))))

	for want, options := range map[string][]kgo.Opt{
		"Options[1]":                 {kgo.ProducerLinger(0), kgo.FetchIsolationLevel(kgo.ReadUncommitted())},
		"Options[0]":                 {nil},
		"commits by itself":          {kgo.GreedyAutoCommit()},
		"partition assigned/revoked": {kgo.OnPartitionsRevoked(func(context.Context, *kgo.Client, map[string][]int32) {})},
		"kgo.RequiredAcks":           {kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite()},
		"kgo.TransactionalID":        {kgo.TransactionalID("t")},
		"kgo.AllowAutoTopicCreation": {kgo.AllowAutoTopicCreation()},
		"kgo.BlockRebalanceOnPoll":   {kgo.BlockRebalanceOnPoll()},
		"kgo.SessionTimeout":         {kgo.SessionTimeout(time.Hour)},
		"kgo.WithContext":            {kgo.WithContext(t.Context())},
		"kgo.DialTLSConfig":          {kgo.DialTLSConfig(&tls.Config{})},
		"kgo.Dialer":                 {kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed })},
	} {
		assert.ErrorContains(t, refusal(options...), want)
	}
}

package main_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
)

func TestCheckAndStatusNameTheOwnersOfShards(t *testing.T) {
	t.Parallel()
	b, storeURL := newNATS(t), sqliteURL(t)
	b.url += "?shards=2"
	source, handler := b.source(t), consumer.Lease(openStore(t, storeURL), func(context.Context, *consumer.Message) error { return nil })
	ended := make(chan error)
	go func() {
		ended <- consumer.Run(t.Context(), consumer.Config{Name: "billing", OrderBy: consumer.BySubject}, source, handler)
	}()
	t.Cleanup(func() { assert.NoError(t, <-ended) })

	sh := shell{t: t, env: []string{"SEMEL_STORE=" + storeURL, "SEMEL_BROKER=" + b.url, "SEMEL_NAME=billing"}}
	sh.await("owner of PAY/billing_shard2of2", "status")
	const owners = `(?s)owner of PAY/billing_shard1of2:?\s+\S*:\d+.*owner of PAY/billing_shard2of2:?\s+\S*:\d+`
	status := sh.ok("status")
	require.Regexp(t, owners, status)
	assert.Regexp(t, `records done\s+0\s+records held\s+0`, status, "neither an owner nor a note is a key")
	assert.Regexp(t, owners, sh.ok("check", "--topic", b.topic))
}

package main_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
)

func TestWrongUseFailsWithItsCure(t *testing.T) {
	t.Parallel()
	sh := shell{t: t}
	for args, cure := range map[string]string{
		"explian":                            "explain",
		"dlq":                                "needs a verb",
		"dlq lsit":                           "unknown command",
		"explain":                            "give one key",
		"explain k --broker nats://unused":   "--name",
		"explain k --name n":                 "--store",
		"explain k --name n --store memory:": "inside its consumer's process",
		"dlq list --name n":                  "--broker",
		"status":                             "--store, --broker or both",
		"mark no-such-file":                  "no-such-file",
		"migrate --print --store redis://x":  "postgres:// or sqlite:",
	} {
		assert.True(t, strings.HasPrefix(sh.fails(cure, strings.Fields(args+" --json")...), "semel: "), "%s printed to standard output", args)
	}
	shell{t: t, env: []string{"SEMEL_TLS=maybe"}}.fails("SEMEL_TLS must be", "status")
}

func TestPasswordsAreUsedAndNeverPrinted(t *testing.T) {
	t.Parallel()
	s := testenv.StartNATS(t, func(o *server.Options) { o.Username, o.Password = "ops", "s3cret-right" })
	sh := shell{t: t, env: []string{"SEMEL_BROKER=nats://" + s.Addr, "SEMEL_USER=ops", "SEMEL_PASSWORD=s3cret-right", "SEMEL_NAME=n"}}
	assert.Equal(t, []string{"true", "true"}, sh.column("ok", "check"))

	wrong := "://ops:s3cret-wrong@"
	for _, output := range []string{
		sh.ok("--help"),
		sh.fails("Authorization", "dlq", "list", "--password", "s3cret-wrong"),
		shell{t: t}.fails("1 check failed", "check", "--json", "--broker", "nats"+wrong+s.Addr),
		sh.fails("semel: store", "status", "--store", "postgres"+wrong+servers.FreeAddr()+"/db"),
		sh.fails("semel: store", "status", "--store", "redis"+wrong+"127.0.0.1:port"),
		sh.fails("unknown command", "status", "postgres"+wrong+s.Addr),
		sh.fails("invalid argument", "status", "--tls=postgres"+wrong+s.Addr),
	} {
		assert.NotContains(t, output, "s3cret")
	}
}

func TestKafkaIsReachedWithSASL(t *testing.T) {
	t.Parallel()
	addrs, user, password := testenv.KafkaSASL(t)
	sh := shell{t: t, env: []string{"SEMEL_BROKER=kafka://" + addrs[0], "SEMEL_SASL=scram-sha-512", "SEMEL_USER=" + user}}
	assert.Contains(t, sh.column("ok", "check", "--password", password), "true")
	assert.NotContains(t, sh.fails("failed", "check", "--password", "s3cret-wrong"), "s3cret")
}

func TestCheckReportsEachFaultWithItsCure(t *testing.T) {
	t.Parallel()
	sh := shell{t: t, env: []string{"SEMEL_BROKER=" + newNATS(t).url, "SEMEL_NAME=billing"}}
	assert.Regexp(t, `jetstream +ok\n.*stream +FAILED: no stream holds subject "typo": create one`, sh.fails("1 check failed", "check", "--topic", "typo"))
	sh.fails("check the name", "dlq", "list")
}

package main_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
)

func proxied(t *testing.T, server string) (*servers.Proxy, string) {
	u, err := url.Parse(server)
	require.NoError(t, err)
	proxy := testenv.Proxy(t, u.Host)
	return proxy, proxy.Via(server)
}

// restoreOnceNoticed ends the outage when a command says that it waits, and returns
// what the command then prints.
func restoreOnceNoticed(t *testing.T, cmd *exec.Cmd, proxy *servers.Proxy, started func()) string {
	var stdout, notes bytes.Buffer
	cmd.Stdout = &stdout
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	started()
	for lines := bufio.NewScanner(io.TeeReader(stderr, &notes)); lines.Scan(); {
		if strings.Contains(lines.Text(), "trying again") {
			proxy.Restore()
		}
	}
	require.NoError(t, cmd.Wait(), "%v: %s", cmd.Args, &notes)
	require.Contains(t, notes.String(), "trying again", cmd.Args)
	return stdout.String()
}

func TestEveryVerbRidesOutAServerThatIsDownAtFirst(t *testing.T) {
	t.Parallel()
	b := newNATS(t)
	v := startService(t, b, b.url, succeed)
	b.publish("k", "k")
	v.awaitEffect("k")
	proxy, address := proxied(t, b.url)
	sh := shell{t: t, stdin: "a\n", env: []string{"SEMEL_STORE=" + address, "SEMEL_BROKER=" + address, "SEMEL_NAME=" + v.name}}
	for _, args := range []string{
		"migrate", "mark --topic pay", "explain a", "status", "forget a", "purge", "check",
		"dlq list", "dlq show --all", "dlq replay --all", "dlq discard --all --yes",
	} {
		proxy.Cut()
		restoreOnceNoticed(t, sh.command(strings.Fields(args)...), proxy, func() {})
	}
}

func TestMarkRidesOutAnOutageHalfWay(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"nats", "postgres"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const half = 1100 // more than a batch
			direct := stores[name](t)
			proxy, address := proxied(t, direct)
			cmd := storeShell(t, address).command("mark", "--topic", "pay")
			cmd.Stdin = nil
			list, err := cmd.StdinPipe()
			require.NoError(t, err)
			restoreOnceNoticed(t, cmd, proxy, func() {
				defer list.Close()
				for n := range 2 * half {
					if fmt.Fprintln(list, "key", n); n == half {
						storeShell(t, direct).await(`records done +1024`, "status")
						proxy.Cut()
					}
				}
			})
			assert.Subset(t, storeShell(t, direct).json("status")[0]["records"], object{"done": 2.0 * half})
		})
	}
}

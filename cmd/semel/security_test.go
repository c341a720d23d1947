package main_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/semel-go/semel/internal/testing/testenv"
)

// notSetUp is what dlq list says once it has got through to a broker with no consumer.
const notSetUp = "no dead letters set up"

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// An identity is a self-signed certificate for loopback, with its PEM files.
type identity struct {
	pair            tls.Certificate
	cert, key, both string
}

func newIdentity(t *testing.T) identity {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	pair, err := tls.X509KeyPair(cert, key)
	require.NoError(t, err)
	return identity{pair, writeFile(t, cert), writeFile(t, key), writeFile(t, slices.Concat(cert, key))}
}

// admitting returns the settings of a server that wants the client's certificate.
func (i identity) admitting(client identity) *tls.Config {
	clients := x509.NewCertPool()
	clients.AddCert(client.pair.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{i.pair}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert}
}

func startTLSNATS(t *testing.T, config *tls.Config) string {
	return testenv.StartNATS(t, func(o *server.Options) { o.TLSConfig, o.TLSTimeout = config, patience.Seconds() }).URL
}

func startFakeKafka(t *testing.T, options ...kfake.Opt) string {
	cluster, err := kfake.NewCluster(append(options, kfake.NumBrokers(1))...)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return "kafka://" + cluster.ListenAddrs()[0]
}

func TestBrokersAreReachedOverMutualTLS(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, *tls.Config) string{
		"nats":  startTLSNATS,
		"kafka": func(t *testing.T, config *tls.Config) string { return startFakeKafka(t, kfake.TLS(config)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host, client := newIdentity(t), newIdentity(t)
			url := start(t, host.admitting(client))
			list := func(sh shell, want string, flags ...string) {
				sh.t.Helper()
				sh.fails(want, append([]string{"dlq", "list", "--name", "n", "--broker", url}, flags...)...)
			}
			sh := shell{t: t}
			list(sh, notSetUp, "--tls-ca", host.cert, "--tls-cert", client.cert, "--tls-key", client.key)
			list(shell{t: t, env: []string{"SEMEL_TLS_CA=" + host.cert, "SEMEL_TLS_CERT=" + client.both}}, notSetUp)
			list(sh, notSetUp, "--broker", url+"?ca="+host.cert+"&cert="+client.cert+"&key="+client.key)
			list(sh, notSetUp, "--broker", url+"?ca="+client.cert, "--tls-ca", host.cert, "--tls-cert", client.both)

			list(sh, "needs its certificate", "--tls-key", client.key)
			list(sh, "--tls-key", "--tls-cert", client.cert)
			list(sh, "does not match", "--tls-cert", client.cert, "--tls-key", host.key)
			list(sh, "holds no PEM certificate", "--tls-ca", host.key)

			for cure, flags := range map[string][]string{
				"--tls-ca":   {"--tls", "--tls-cert", client.both},
				"--tls-cert": {"--tls-ca", host.cert},
			} {
				t.Run("without "+cure, func(t *testing.T) {
					t.Parallel()
					list(shell{t: t}, cure, flags...)
				})
			}
		})
	}
}

func TestTLSNeverFallsBackToPlainText(t *testing.T) {
	t.Parallel()
	sh := shell{t: t, env: []string{"SEMEL_NAME=n", "SEMEL_WAIT=1ms"}} // The fake meets a handshake with silence.
	for _, url := range []string{testenv.NATS(t), startFakeKafka(t)} {
		sh.fails(notSetUp, "dlq", "list", "--broker", url)
		sh.fails("TLS", "dlq", "list", "--broker", url, "--tls")
	}
}

func TestAStoreOnNATSUsesTheTLSFlagsUnlessTheyAreKafkas(t *testing.T) {
	t.Parallel()
	host, client := newIdentity(t), newIdentity(t)
	sh := shell{t: t, env: []string{"SEMEL_TLS_CA=" + host.cert, "SEMEL_TLS_CERT=" + client.both}}
	sh.ok("migrate", "--store", startTLSNATS(t, host.admitting(client)))
	sh.ok("migrate", "--store", testenv.NATS(t), "--broker", startFakeKafka(t))
}

func TestNATSAccountFlagsCompleteAndOverrideTheURL(t *testing.T) {
	t.Parallel()
	const password = "p@ss/word"
	s := testenv.StartNATS(t, func(o *server.Options) { o.Username, o.Password, o.AuthTimeout = "ops", password, patience.Seconds() })
	sh := shell{t: t, env: []string{"SEMEL_NAME=n", "SEMEL_PASSWORD=" + password}}
	sh.fails(notSetUp, "dlq", "list", "--broker", "nats://ops@"+s.Addr)
	sh.fails(notSetUp, "dlq", "list", "--broker", "nats://app:other@"+s.Addr, "--user", "ops")

	s = testenv.StartNATS(t, func(o *server.Options) { o.Authorization, o.AuthTimeout = "token", patience.Seconds() })
	shell{t: t}.fails(notSetUp, "dlq", "list", "--name", "n", "--broker", "nats://token@"+s.Addr)
}

// An nkey is a key pair in both of its forms.
type nkey struct {
	nkeys.KeyPair
	public string
	seed   []byte
}

func newNkey(t *testing.T, kind nkeys.PrefixByte) nkey {
	pair, err := nkeys.CreatePair(kind)
	require.NoError(t, err)
	public, err := pair.PublicKey()
	require.NoError(t, err)
	seed, err := pair.Seed()
	require.NoError(t, err)
	return nkey{pair, public, seed}
}

func (k nkey) sign(t *testing.T, claims jwt.Claims) string {
	token, err := claims.Encode(k)
	require.NoError(t, err)
	return token
}

// newUserCreds returns the credentials file of a new user of the account.
func newUserCreds(t *testing.T, account nkey) string {
	user := newNkey(t, nkeys.PrefixByteUser)
	creds, err := jwt.FormatUserConfig(account.sign(t, jwt.NewUserClaims(user.public)), user.seed)
	require.NoError(t, err)
	return writeFile(t, creds)
}

func TestNATSIsReachedWithACredentialsFile(t *testing.T) {
	t.Parallel()
	operator, account, system := newNkey(t, nkeys.PrefixByteOperator), newNkey(t, nkeys.PrefixByteAccount), newNkey(t, nkeys.PrefixByteAccount)
	claims := jwt.NewAccountClaims(account.public)
	claims.Limits.DiskStorage = jwt.NoLimit
	var accounts server.MemAccResolver
	require.NoError(t, accounts.Store(account.public, operator.sign(t, claims)))
	require.NoError(t, accounts.Store(system.public, operator.sign(t, jwt.NewAccountClaims(system.public))))
	url := testenv.StartNATS(t, func(o *server.Options) {
		o.TrustedKeys, o.SystemAccount, o.AccountResolver, o.AuthTimeout = []string{operator.public}, system.public, &accounts, patience.Seconds()
	}).URL

	creds := newUserCreds(t, account)
	sh := shell{t: t, env: []string{"SEMEL_NAME=n"}}
	sh.fails(notSetUp, "dlq", "list", "--broker", url, "--creds", creds)
	sh.fails(notSetUp, "dlq", "list", "--broker", url+"?creds="+creds)
	sh.ok("migrate", "--store", url, "--creds", creds)
	sh.ok("migrate", "--store", url, "--creds", creds, "--broker", startFakeKafka(t))

	sh.fails("--creds", "dlq", "list", "--broker", url)
	sh.fails("Authorization", "dlq", "list", "--broker", url, "--creds", newUserCreds(t, newNkey(t, nkeys.PrefixByteAccount)))
	sh.fails("no such file", "dlq", "list", "--broker", url, "--creds", creds+".typo")
	assert.NotContains(t, sh.fails("a user's JWT and seed", "dlq", "list", "--broker", url, "--creds", writeFile(t, []byte("s3cret"))), "s3cret")
}

func TestNATSIsReachedWithAnNkeysSeed(t *testing.T) {
	t.Parallel()
	user := newNkey(t, nkeys.PrefixByteUser)
	url := testenv.StartNATS(t, func(o *server.Options) {
		o.Nkeys, o.AuthTimeout = []*server.NkeyUser{{Nkey: user.public}}, patience.Seconds()
	}).URL
	decorated, err := jwt.DecorateSeed(user.seed)
	require.NoError(t, err)
	sh := shell{t: t, env: []string{"SEMEL_NAME=n", "SEMEL_BROKER=" + url}}
	for _, seed := range []string{string(user.seed), string(user.seed) + "\r\n", string(decorated)} {
		sh.fails(notSetUp, "dlq", "list", "--creds", writeFile(t, []byte(seed)))
	}
	sh.fails("Authorization", "dlq", "list", "--creds", writeFile(t, newNkey(t, nkeys.PrefixByteUser).seed))
}

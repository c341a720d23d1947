// Package cli is the semel command.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/time/rate"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/internal/redact"
	"github.com/semel-go/semel/internal/text"
)

// Process is the command's surroundings.
type Process struct {
	Args           []string
	Getenv         func(string) string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Run runs the command, and returns its exit status.
func Run(ctx context.Context, p Process) int {
	a := &app{output: newOutput(p.Stdout, p.Stderr), wait: text.Duration(defaultWait)}
	a.outageNote.Interval = 10 * time.Second
	root := a.command(p.Getenv)
	root.SetArgs(append([]string{}, p.Args...)) // given nil, cobra reads os.Args
	root.SetIn(p.Stdin)
	root.SetOut(p.Stdout)
	root.SetErr(p.Stderr)

	err := root.ExecuteContext(ctx)
	if err = errors.Join(err, a.flush()); err != nil {
		a.note("%s", maskArguments(err.Error(), p.Args))
		return 1
	}
	return 0
}

// maskArguments hides the password of a URL that a usage error quotes.
func maskArguments(message string, args []string) string {
	for _, arg := range args {
		for _, part := range []string{arg, arg[strings.IndexByte(arg, '=')+1:]} {
			message = strings.ReplaceAll(message, part, redact.URL(part))
		}
	}
	return message
}

// An app is one run of the command.
type app struct {
	*output
	storeURL, brokerURL, name string
	security                  open.Security
	wait                      text.Duration
	outageNote                rate.Sometimes
}

func (a *app) command(getenv func(string) string) *cobra.Command {
	root := &cobra.Command{
		Use:   "semel",
		Short: "Look into semel's consumers, records and dead letters",
		Long: "Look into semel's consumers, records and dead letters.\n\n" +
			"Each flag below can also be set in the environment: --store is SEMEL_STORE, --tls-ca is SEMEL_TLS_CA.",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}

	flags := root.PersistentFlags()
	flags.StringVar(&a.storeURL, "store", "", "the store's `URL`: postgres://, redis://, nats:// or sqlite:PATH")
	flags.StringVar(&a.brokerURL, "broker", "", "the broker's `URL`: nats:// or kafka://")
	flags.StringVar(&a.name, "name", "", "the consumer's name")
	flags.BoolVar(&a.json, "json", false, "print one JSON object a line")
	flags.Var(&a.wait, "wait", "how long to ride out an outage of the store or the broker")
	flags.BoolVar(&a.security.TLS, "tls", false, "reach the broker over TLS")
	flags.StringVar(&a.security.CAFile, "tls-ca", "", "`FILE` of the authorities to trust, in PEM")
	flags.StringVar(&a.security.CertFile, "tls-cert", "", "`FILE` of the client's certificate, in PEM")
	flags.StringVar(&a.security.KeyFile, "tls-key", "", "`FILE` of that certificate's key")
	flags.StringVar(&a.security.User, "user", "", "the broker's user")
	flags.StringVar(&a.security.Password, "password", "", "the broker's password; prefer SEMEL_PASSWORD, since others can see arguments")
	flags.StringVar(&a.security.Mechanism, "sasl", "", "Kafka's `MECHANISM`: plain, scram-sha-256, scram-sha-512, oauthbearer or aws-msk-iam")
	flags.StringVar(&a.security.CredsFile, "creds", "", "`FILE` of NATS credentials, or of an nkey's seed")

	// The environment isn't used for defaults, which the help would print.
	root.PersistentPreRunE = func(*cobra.Command, []string) (err error) {
		flags.VisitAll(func(f *pflag.Flag) {
			variable := "SEMEL_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
			if value := strings.TrimRight(getenv(variable), "\r\n"); value != "" && !f.Changed && f.Value.Set(value) != nil {
				err = fmt.Errorf("%s must be %s", variable, cmp.Or(map[string]string{"wait": "a duration such as 30s"}[f.Name], "true or false"))
			}
		})
		return err
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(a.explainCommand(), a.statusCommand(), a.listCommand(), a.uiCommand(), a.pauseCommand(), a.resumeCommand(),
		a.dlqCommand(), a.forgetCommand(),
		a.markCommand(), a.migrateCommand(), a.purgeCommand(), a.checkCommand(), a.outboxCommand(), a.relayCommand())
	return root
}

func oneKey(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return fmt.Errorf("give one key, in quotes if it has spaces: %s KEY", cmd.CommandPath())
	}
	return nil
}

var (
	errNoName   = errors.New("name the consumer with --name or SEMEL_NAME")
	errNoStore  = errors.New("give the store's URL with --store or SEMEL_STORE")
	errNoBroker = errors.New("give the broker's URL with --broker or SEMEL_BROKER")
	errNoServer = errors.New("give --store, --broker or both, or set SEMEL_STORE or SEMEL_BROKER")
)

func hasScheme(url, scheme string) bool {
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(url)), scheme+":")
}

// readsStore reports whether a verb that can do with the broker alone should
// also open the store.
func (a *app) readsStore() bool {
	return a.brokerURL == "" || a.storeURL != "" && !hasScheme(a.storeURL, "memory")
}

// withStore opens the store for use. It never purges unasked.
func (a *app) withStore(ctx context.Context, options open.StoreOptions, use func(*open.Backend) error) error {
	switch {
	case a.storeURL == "":
		return errNoStore
	case hasScheme(a.storeURL, "memory"):
		return errors.New("a memory store is inside its consumer's process, and out of this command's reach")
	case hasScheme(a.brokerURL, "kafka"): // Kafka's credentials are not for a store on NATS.
		options.Security.CredsFile = a.security.CredsFile
	default:
		options.Security = a.security
	}
	options.Store.PurgeEvery = -1
	options.Store.Logger = slog.New(slog.NewTextHandler(a.stderr.Writer(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	var backend *open.Backend
	err := a.connect(ctx, func() (err error) {
		backend, err = open.Store(ctx, a.storeURL, options)
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(use(backend), backend.Close())
}

// existing opens a store as it is, and creates nothing.
var existing = open.StoreOptions{Inspect: true}

func (a *app) openBroker(ctx context.Context, topics []string) (source *open.Source, err error) {
	if a.brokerURL == "" {
		return nil, errNoBroker
	}
	err = a.connect(ctx, func() (err error) {
		source, err = open.Broker(ctx, a.brokerURL, open.BrokerOptions{Topics: topics, Security: a.security})
		return err
	})
	return source, err
}

func (a *app) withBroker(ctx context.Context, topics []string, use func(*open.Source) error) error {
	source, err := a.openBroker(ctx, topics)
	if err != nil {
		return err
	}
	return errors.Join(use(source), source.Close())
}

// suggest returns a command for the same consumer.
func (a *app) suggest(verb string, args ...string) string {
	return ops.Command(cmp.Or(a.name, "NAME"), verb, args...)
}

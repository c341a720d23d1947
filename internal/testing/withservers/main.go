// Command withservers starts the servers that tests share, runs a command with the variables
// that name them, and stops them again. With no command it prints the variables and waits
// for Ctrl-C.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"

	"github.com/semel-go/semel/internal/testing/servers"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "withservers:", err)
		os.Exit(1)
	}
}

func run(command []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	shared, err := servers.StartShared()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shared.Close()) }()

	if len(command) == 0 {
		for _, name := range slices.Sorted(maps.Keys(shared.Env)) {
			fmt.Printf("export %s='%s'\n", name, shared.Env[name])
		}
		<-ctx.Done()
		return nil
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.Env = os.Environ()
	for name, value := range shared.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd.Run()
}

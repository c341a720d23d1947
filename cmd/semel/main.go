// Command semel lets an operator ask what became of a key, and list, replay and
// discard dead letters. Run it with --help, or see docs/command.md.
//
// Every verb is safe to interrupt and to run again, so only relay traps a signal.
package main

import (
	"context"
	"os"

	"github.com/redis/go-redis/v9/logging"

	"github.com/semel-go/semel/cmd/semel/internal/cli"
)

func main() {
	logging.Disable() // go-redis would print each failed dial before the error that names the cure
	os.Exit(cli.Run(context.Background(), cli.Process{
		Args: os.Args[1:], Getenv: os.Getenv, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}))
}

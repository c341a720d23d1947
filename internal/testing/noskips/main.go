// Command noskips runs `go test` with the given arguments, and fails if a test was skipped.
// It prints a line for each package, and the output of the tests that did not pass.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	cmd := exec.Command("go", append([]string{"test", "-json"}, args...)...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	verdict := report(events, os.Stdout)
	_, err = io.Copy(io.Discard, events)
	return errors.Join(verdict, err, cmd.Wait())
}

// event is a line of `go test -json`.
type event struct{ Action, Package, Test, Output string }

func report(events io.Reader, out io.Writer) error {
	var passed int
	var problems []error
	held := map[string]map[string][]string{} // output by package and test, until the verdict
	for decoder := json.NewDecoder(events); ; {
		var e event
		if err := decoder.Decode(&e); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if held[e.Package] == nil {
			held[e.Package] = map[string][]string{}
		}
		tests := held[e.Package]
		switch {
		case e.Action == "build-output":
			fmt.Fprint(out, e.Output)
		case e.Action == "output" && !strings.HasPrefix(e.Output, "=== "):
			tests[e.Test] = append(tests[e.Test], e.Output)
		case e.Action == "pass" && e.Test == "":
			fmt.Fprint(out, tests[""][len(tests[""])-1])
		case e.Action == "pass":
			passed++
			delete(tests, e.Test)
		case e.Action == "fail" && e.Test == "":
			// What is still held belongs to tests that a panic or a timeout cut short.
			for _, test := range slices.Backward(slices.Sorted(maps.Keys(tests))) {
				fmt.Fprint(out, strings.Join(tests[test], ""))
			}
			problems = append(problems, fmt.Errorf("%s failed", e.Package))
		case (e.Action == "fail" || e.Action == "skip") && e.Test != "":
			fmt.Fprint(out, strings.Join(tests[e.Test], ""))
			delete(tests, e.Test)
			problems = append(problems, fmt.Errorf("%s: %s %s", e.Action, e.Package, e.Test))
		}
	}
	fmt.Fprintf(out, "%d tests passed\n", passed)
	return errors.Join(problems...)
}

package cli

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/semel-go/semel/internal/text"
)

const (
	progressEvery = 2 * time.Second
	// tablePage is how many rows are lined up together, and so kept in memory.
	tablePage = 1000
)

// An output prints results to standard output, for people or as JSON, and all
// else to standard error. Everything passes through package text. A failed
// write is kept for flush to report.
type output struct {
	json   bool
	stdout *bufio.Writer
	stderr *log.Logger
	table  *tabwriter.Writer
	rows   int
	err    error
}

func newOutput(stdout, stderr io.Writer) *output {
	o := &output{stdout: bufio.NewWriter(stdout), stderr: log.New(stderr, "semel: ", 0)}
	o.table = tabwriter.NewWriter(o.stdout, 0, 0, 2, ' ', 0)
	return o
}

// result prints v as JSON, or else calls forPeople.
func (o *output) result(v any, forPeople func()) {
	if !o.json {
		forPeople()
		return
	}
	line, err := text.JSON(v)
	if err == nil {
		_, err = o.stdout.Write(line)
	}
	o.err = cmp.Or(o.err, err)
}

// row prints one line of a table.
func (o *output) row(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = text.Safe(cell)
	}
	_, err := fmt.Fprintln(o.table, strings.Join(safe, "\t"))
	if o.rows++; o.rows%tablePage == 0 {
		err = errors.Join(err, o.table.Flush())
	}
	o.err = cmp.Or(o.err, err)
}

// heading prints a table's heading, unless the table has begun.
func (o *output) heading(cells ...string) {
	if o.rows == 0 {
		o.row(cells...)
	}
}

// gap sets a block of fields apart from the one before it.
func (o *output) gap() {
	if o.rows > 0 {
		o.row()
	}
}

// field prints a labelled value, if there is one, on as many lines as it has.
func (o *output) field(label, value string) {
	for line := range strings.Lines(value) {
		o.row(label, strings.TrimSuffix(line, "\n"))
		label = ""
	}
}

func (o *output) line(format string, args ...any) { o.row(fmt.Sprintf(format, args...)) }

func (o *output) flush() error { return cmp.Or(o.err, o.table.Flush(), o.stdout.Flush()) }

// note prints to standard error.
func (o *output) note(format string, args ...any) {
	o.stderr.Print(text.Lines(fmt.Sprintf(format, args...), "  "))
}

// progress reports count now and then, once the work has proved to be long.
func (o *output) progress(what string) (count *atomic.Int64, stop func()) {
	count = new(atomic.Int64)
	done := make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for tick := time.Tick(progressEvery); ; {
			select {
			case <-tick:
				o.note("%d %s so far", count.Load(), what)
			case <-done:
				return
			}
		}
	})
	return count, func() { close(done); reporter.Wait() }
}

// exact returns s in base64 if a JSON string can't hold it, and otherwise "".
func exact(s string) string {
	if utf8.ValidString(s) {
		return ""
	}
	return base64.StdEncoding.EncodeToString([]byte(s))
}

// when shows a time in UTC, and how far off it is.
func when(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	stamp := t.UTC().Format("2006-01-02 15:04:05 MST")
	if left := time.Until(t); left > 0 {
		return fmt.Sprintf("%s (in %v)", stamp, text.Duration(left))
	}
	return fmt.Sprintf("%s (%v ago)", stamp, text.Duration(time.Since(t)))
}

// ago turns an age by the store's clock into a time by ours.
func ago(age time.Duration) time.Time { return time.Now().Add(-age).UTC().Truncate(time.Millisecond) }

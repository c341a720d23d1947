// Package servers starts real servers on loopback for tests, benchmarks and the fault harness.
//
// Every server can be killed or stopped, and started again on the same port and data. Close
// ends it and removes its data. On Linux a server also dies with the process that started it.
package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

const (
	// startTimeout is generous because the machine may be running every test at once.
	startTimeout = 3 * time.Minute
	stopTimeout  = time.Minute
	probeTimeout = 5 * time.Second
	logTailBytes = 4096
)

// Process is a child process that can be ended and started again.
// Its methods must not be called concurrently.
type Process struct {
	// Dir holds the process's data and its log.
	Dir string

	path  string
	args  []string
	user  *syscall.Credential // nil for our own
	ready func(context.Context) error
	stop  syscall.Signal
	crash syscall.Signal

	cmd    *exec.Cmd
	exited chan struct{}
}

// NewProcess prepares a program to run in a temporary directory of its own.
func NewProcess(path string, args ...string) (*Process, error) {
	dir, err := os.MkdirTemp("", "semel-"+filepath.Base(path)+"-")
	if err != nil {
		return nil, err
	}
	return &Process{Dir: dir, path: path, args: args, stop: syscall.SIGTERM, crash: syscall.SIGKILL}, nil
}

// Start runs the process and waits until it answers. It does nothing if it is running.
func (p *Process) Start() error {
	if p.Running() {
		return nil
	}
	if err := p.spawn(); err != nil {
		return err
	}
	if p.ready == nil {
		return nil
	}
	if err := await(p.exited, p.ready); err != nil {
		return errors.Join(fmt.Errorf("servers: %s did not start: %w\n%s", p.path, err, p.LogTail()), p.Kill())
	}
	return nil
}

func (p *Process) spawn() error {
	log, err := os.OpenFile(p.LogFile(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := p.command(p.path, p.args...)
	cmd.Stdout, cmd.Stderr = log, log
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The kernel signals the child when the thread that forked it ends, so keep that thread.
		runtime.LockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ExitCode reports it
		}
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("servers: %w", err)
	}
	p.cmd, p.exited = cmd, exited
	return nil
}

func (p *Process) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = p.Dir
	cmd.SysProcAttr = childAttributes(p.crash)
	cmd.SysProcAttr.Credential = p.user
	return cmd
}

// Running reports whether the process has started and not yet exited.
func (p *Process) Running() bool {
	if p.cmd == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// ExitCode is the status of the last run, or -1 if that is still going or a signal ended it.
func (p *Process) ExitCode() int {
	if p.cmd == nil || p.Running() {
		return -1
	}
	return p.cmd.ProcessState.ExitCode()
}

// PID identifies the last run.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, such as SIGSTOP or SIGCONT, if the process is running.
func (p *Process) Signal(sig syscall.Signal) error {
	if !p.Running() {
		return nil
	}
	if err := p.cmd.Process.Signal(sig); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// Kill ends the process as a crash would, and waits until it is gone.
func (p *Process) Kill() error { return p.end(p.crash) }

// Stop asks the process to shut down cleanly, and waits until it is gone.
func (p *Process) Stop() error { return p.end(p.stop) }

func (p *Process) end(sig syscall.Signal) error {
	if !p.Running() {
		return nil
	}
	if err := errors.Join(p.Signal(sig), p.Signal(syscall.SIGCONT)); err != nil {
		return err
	}
	select {
	case <-p.exited:
		return nil
	case <-time.After(stopTimeout):
		err := p.Signal(syscall.SIGKILL)
		<-p.exited
		return errors.Join(fmt.Errorf("servers: %s still ran %s after %q\n%s", p.path, stopTimeout, sig, p.LogTail()), err)
	}
}

// Close kills the process and removes its directory.
func (p *Process) Close() error {
	return errors.Join(p.Kill(), os.RemoveAll(p.Dir))
}

// LogFile names the file that holds the output of every run.
func (p *Process) LogFile() string { return filepath.Join(p.Dir, "output.log") }

// LogTail returns the end of the process's output.
func (p *Process) LogTail() string {
	log, err := os.ReadFile(p.LogFile())
	if err != nil {
		return err.Error()
	}
	return string(log[max(0, len(log)-logTailBytes):])
}

// launch writes the server's files, runs its set-up command if it has one, and starts it.
// It leaves nothing behind on failure.
func (p *Process) launch(files map[string]string, setup ...string) (err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, p.Close())
		}
	}()
	for name, text := range files {
		path := filepath.Join(p.Dir, name)
		if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), p.own(path)); err != nil {
			return err
		}
	}
	if err := p.own(p.Dir); err != nil {
		return err
	}
	if len(setup) > 0 {
		cmd := p.command(setup[0], setup[1:]...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.user}
		if err := run(cmd); err != nil {
			return err
		}
	}
	return p.Start()
}

func (p *Process) own(path string) error {
	if p.user == nil {
		return nil
	}
	return os.Chown(path, int(p.user.Uid), int(p.user.Gid))
}

// await polls until the probe succeeds, the time is up, or exited is closed.
func await(exited <-chan struct{}, probe func(context.Context) error) error {
	deadline := time.After(startTimeout)
	for {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		err := probe(ctx)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-exited:
			return fmt.Errorf("it exited: %w", err)
		case <-deadline:
			return fmt.Errorf("no answer in %s: %w", startTimeout, err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

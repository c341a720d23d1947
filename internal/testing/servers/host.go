package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

const loopback = "127.0.0.1"

// Ports come from below the range of outgoing connections, one of which could otherwise take a
// stopped server's port.
const firstPort, lastPort = 12000, 32000

var reserved struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreeAddr returns a free loopback address. Until this process ends it holds the UDP port of
// the same number, which keeps other callers, in any process, from choosing it too.
func FreeAddr() string {
	for range lastPort - firstPort {
		addr := net.JoinHostPort(loopback, strconv.Itoa(firstPort+rand.N(lastPort-firstPort)))
		socket, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			_ = socket.Close()
			continue
		}
		_ = listener.Close()
		reserved.Lock()
		reserved.sockets = append(reserved.sockets, socket)
		reserved.Unlock()
		return addr
	}
	panic("servers: no free port on " + loopback)
}

func port(addr string) string { return addr[len(loopback)+1:] }

// unprivileged returns the user for servers that refuse to run as root, or nil if ours will do.
func unprivileged() *syscall.Credential {
	const nobody = 65534
	if os.Geteuid() != 0 {
		return nil
	}
	return &syscall.Credential{Uid: nobody, Gid: nobody}
}

// find looks for a program on PATH, then where distributions put it, newest version first.
func find(name string, dirPatterns ...string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return filepath.Abs(path)
	}
	for _, pattern := range dirPatterns {
		if paths, _ := filepath.Glob(filepath.Join(pattern, name)); len(paths) > 0 {
			return paths[len(paths)-1], nil
		}
	}
	return "", fmt.Errorf("servers: %s is not installed: run `make deps`", name)
}

// cached returns a directory in the user's cache, having fill make its contents if it is missing.
func cached(name string, fill func(dir string) error) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	root = filepath.Join(root, "semel")
	dir := filepath.Join(root, name)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(root, 0o750); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(root, "partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := fill(partial); err != nil {
		return "", err
	}
	// If it exists by now, another process has filled it the same way.
	if err := os.Rename(partial, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
}

// Build compiles a Go program of this module, or of one it requires, to the given path.
func Build(pkg, path string) error {
	return run(exec.Command("go", "build", "-buildvcs=false", "-o", path, pkg))
}

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("servers: %s: %w\n%s", filepath.Base(cmd.Path), err, out)
	}
	return nil
}

func closeAll[T io.Closer](servers []T) error {
	var err error
	for _, s := range servers {
		err = errors.Join(err, s.Close())
	}
	return err
}

func listening(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

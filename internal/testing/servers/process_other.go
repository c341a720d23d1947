//go:build !linux

package servers

import "syscall"

// childAttributes leaves the child in our process group, so that Ctrl-C reaches it.
func childAttributes(syscall.Signal) *syscall.SysProcAttr { return &syscall.SysProcAttr{} }

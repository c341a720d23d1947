package servers

import "syscall"

// childAttributes keeps Ctrl-C away from the child, and has it signalled when we die.
func childAttributes(orphaned syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: orphaned}
}

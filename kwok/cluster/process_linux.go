package cluster

import "syscall"

// childAttributes keeps the terminal's Ctrl-C from the child, and has the kernel kill it if its parent dies.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

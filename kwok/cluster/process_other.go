//go:build !linux

package cluster

import "syscall"

// childAttributes leaves the child in its parent's process group, since nothing else here ties the two together.
func childAttributes() *syscall.SysProcAttr { return nil }

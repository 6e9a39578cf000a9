// Package realguest boots a real node for each instance that a simulated rack starts.
//
// There is no VM to be had, so the node image runs under runc as a privileged container. The simulator is only the
// hardware: a network link, loop devices for disks, the instance's shape, a serial console and the NoCloud data. The
// rest is what a rack would run. systemd starts cloud-init, which acts on the user data, which runs kubeadm.
package realguest

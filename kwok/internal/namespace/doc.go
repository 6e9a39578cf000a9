// Package namespace keeps real guests off the machine that runs them.
//
// A kubelet mounts file systems, writes firewall rules and starts processes, and a simulator can be killed at any
// moment. So nothing is undone step by step. The whole program runs in network, mount and PID namespaces that have
// no names, and the kernel takes all that is in them away when it ends. Only cgroups and loop devices outlive
// that, and a parent that stays outside removes those.
package namespace

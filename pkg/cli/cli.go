// Package cli is the kubectl plugin: its commands, flags and exit codes.
//
// A user has two logins, a kubeconfig and an Oxide token, and nothing says that they belong together. Against the wrong
// project, all of a cluster's instances seem to be gone. So a command that needs both gets them from app.connect, which
// compares them with what the installed controllers use.
//
// A command reads, hands what it read to a package below, and prints the result. Only teardown and snapshot change the
// rack, and beside teardown only pause, resume and hand-over change the cluster.
package cli

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// Main runs the plugin with the process's arguments, and returns its exit code.
func Main(version string) int {
	// Every failure is returned and reported once; the libraries would log it as well.
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	streams := genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}
	return newApp(version, streams).run(ctx, arguments(os.Args))
}

// arguments serves kubectl, which asks a program called kubectl_complete-oxide to complete the plugin's arguments.
func arguments(argv []string) []string {
	if strings.HasPrefix(filepath.Base(argv[0]), "kubectl_complete-") {
		return append([]string{cobra.ShellCompRequestCmd}, argv[1:]...)
	}
	return argv[1:]
}

//go:build linux

// Command demo follows the install guide on a cluster of real guests. Run it as `make demo-real`.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/guide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/workstation"
)

const logs = ".cache/demo-real"

func main() {
	ctrllog.SetLogger(logr.Discard())
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "\nThe demo failed:", err)
		os.Exit(1)
	}
}

func run() error {
	if err := cluster.Isolate(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	began := time.Now()

	fmt.Printf("Starting a simulated rack, and a cluster with one real node. Logs and consoles go to %s.\n", logs)
	options, err := workstation.BareCluster(".")
	if err != nil {
		return err
	}
	options.Dir = logs
	c, err := cluster.Start(ctx, options)
	if err != nil {
		return err
	}
	defer c.Stop()
	w, err := workstation.New(c, ".", os.Stdout)
	if err != nil {
		return err
	}
	defer w.Close()

	fmt.Printf("Following %s from outside the VPC.\n", guide.Install)
	reply, err := w.Follow(ctx, guide.Build, guide.Credentials, guide.Charts, guide.NodePool, guide.Try)
	if err != nil {
		return err
	}
	if _, err := w.Follow(ctx, guide.Remove); err != nil {
		return err
	}
	if wrong := append(c.Rack.Leftovers(), c.Rack.Tampered()...); len(wrong) > 0 {
		return errors.New("the rack is not as it began: " + strings.Join(wrong, ", "))
	}
	fmt.Printf("\nA client outside the VPC got this from the floating IP:\n\n  %s\nThe rack is as empty as it began. That took %.0f s.\n",
		reply, time.Since(began).Seconds())
	return nil
}

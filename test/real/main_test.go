//go:build real && linux

// Package real runs the product as users do: as pods from our image and charts, on real kubelets, with real packets.
//
// To add a case, start from [install] or [startLab], and wrap what may hurt a client in [lab.underLoad].
// The tests share one network namespace, so they run one at a time.
package real

import (
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	if err := cluster.Isolate(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

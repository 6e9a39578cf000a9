package operator

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/go-logr/logr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/crds"
)

// applyCRDsCommand is what the chart's hook runs. It talks to the cluster alone, and needs no rack.
const applyCRDsCommand = "apply-crds"

func applyCRDsMain(args []string) int {
	fs := flag.NewFlagSet(program+" "+applyCRDsCommand, flag.ContinueOnError)
	config.RegisterFlags(fs)
	timeout := fs.Duration("timeout", time.Minute, "How long to wait for the CRDs to be applied and established.")
	switch err := fs.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	case fs.NArg() > 0:
		fmt.Fprintf(os.Stderr, "%s: unexpected argument %q; see --help\n", fs.Name(), fs.Arg(0))
		return 2
	}
	if err := applyCRDs(*timeout); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", fs.Name(), err)
		return 1
	}
	return 0
}

func applyCRDs(timeout time.Duration) error {
	log.SetLogger(logr.Discard())
	cluster, err := config.GetConfig()
	if err != nil {
		return fmt.Errorf("finding the cluster; run inside one or set KUBECONFIG or --kubeconfig: %w", err)
	}
	cluster.Timeout = timeout
	scheme := runtime.NewScheme()
	if err := apiextensionsv1.AddToScheme(scheme); err != nil {
		return err
	}
	kube, err := client.New(cluster, client.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return crds.Apply(ctx, kube, os.Stdout)
}

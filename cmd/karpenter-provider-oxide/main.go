// Command karpenter-provider-oxide autoscales a Kubernetes cluster's nodes on an Oxide rack.
package main

import (
	"os"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator"
)

// version is set by the linker.
var version = "dev"

func main() { os.Exit(operator.Main(version)) }

// Command oxide-cloud-controller-manager initialises Nodes and serves LoadBalancer Services on an Oxide rack.
package main

import (
	"os"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm"
)

var version = "dev"

func main() { os.Exit(ccm.Main(version)) }

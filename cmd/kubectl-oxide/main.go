// Command kubectl-oxide is the kubectl plugin that sets up, inspects and tears down a cluster on an Oxide rack.
package main

import (
	"os"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli"
)

var version = "dev"

func main() { os.Exit(cli.Main(version)) }

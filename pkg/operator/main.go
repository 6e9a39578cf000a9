// Package operator is the program karpenter-provider-oxide: Karpenter's controllers, wired to an Oxide rack.
package operator

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
)

const program = "karpenter-provider-oxide"

// Main runs the provider with the process's arguments and environment until it is signalled, and returns the exit code.
func Main(version string) int {
	if len(os.Args) > 1 && os.Args[1] == applyCRDsCommand {
		return applyCRDsMain(os.Args[2:])
	}
	corepatch.SetDefaults()
	s, err := parse(os.Args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		fmt.Fprintf(os.Stderr, "%s: %v\n", program, err)
		return 2
	case s.version:
		fmt.Println(program, version)
		return 0
	}
	if err := run(s, version); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", program, err)
		return 1
	}
	return 0
}

package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/teardown"
)

// Scripts depend on these.
const (
	exitOK          = 0
	exitError       = 1
	exitUsage       = 2
	exitCheckFailed = 3
	exitRefused     = 4
	exitUnfinished  = 5
	exitInterrupted = 130
)

const exitCodeHelp = `Exit codes:
    0  done
    1  an error, such as a rack or a cluster that cannot be reached
    2  a wrong command, flag or argument
    3  check found a failure, or with --strict a warning
    4  teardown was refused or not confirmed, and deleted nothing
    5  teardown timed out or is blocked; run it again
  130  interrupted`

var errCheckFailed = errors.New("the check failed")

// failure is an error of a command that had begun its work. Any other error is a mistake on the command line.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func action(do func(context.Context) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, _ []string) error {
		if err := do(command.Context()); err != nil {
			return failure{err}
		}
		return nil
	}
}

func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	_, began := errors.AsType[failure](err)
	switch {
	case err == nil:
		return exitOK
	case ctx.Err() != nil:
		fmt.Fprintln(a.ErrOut, "interrupted")
		return exitInterrupted
	case errors.Is(err, errCheckFailed):
		return exitCheckFailed
	}
	fmt.Fprintln(a.ErrOut, "error:", err)
	switch {
	case !began:
		fmt.Fprintf(a.ErrOut, "See \"%s --help\".\n", command.CommandPath())
		return exitUsage
	case errors.Is(err, teardown.ErrRefused):
		return exitRefused
	case errors.Is(err, teardown.ErrUnfinished):
		return exitUnfinished
	}
	return exitError
}

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/scenario"
)

type runOptions struct {
	jsonPath, htmlPath, dir string
	dryRun                  bool
}

func newRunCommand() *cobra.Command {
	var options runOptions
	command := &cobra.Command{
		Use:   "run SCENARIO",
		Short: "Play a what-if scenario with your own manifests, and report whether it fits",
		Long: `Run applies a scenario's manifests to a simulated cluster and rack, takes its steps in real time,
and checks its expectations. It exits non-zero if one is missed. Progress goes to standard error,
and the summary to standard output.`,
		Example: "  oxide-sim run kwok/examples/burst.yaml --html burst.html",
		Args:    cobra.ExactArgs(1),
		RunE:    func(command *cobra.Command, args []string) error { return options.run(command, args[0]) },
	}
	flags := command.Flags()
	flags.StringVar(&options.jsonPath, "json", "", "write the figures to this `file`")
	flags.StringVar(&options.htmlPath, "html", "", "write a self-contained page with plots to this `file`")
	flags.StringVar(&options.dir, "dir", "", "keep the logs, and the kubeconfig while it runs, in this `directory`")
	flags.BoolVar(&options.dryRun, "dry-run", false, "only read the files, and say what would be applied, skipped and assumed")
	return command
}

func (o runOptions) run(command *cobra.Command, path string) error {
	s, err := load(command.Context(), path, scenario.Load)
	if err = errors.Join(err, checkOutput(o.jsonPath, path), checkOutput(o.htmlPath, path)); err != nil {
		return err
	}
	out := command.OutOrStdout()
	if o.dryRun {
		fmt.Fprintf(out, "%s\n  %s\n", s.Name, strings.Join(s.Plan(), "\n  "))
		return s.Inputs().WriteInputs(out)
	}
	result, err := s.Run(command.Context(), o.dir, command.ErrOrStderr())
	if err != nil {
		return err
	}
	err = errors.Join(result.WriteSummary(out), writeOutput(o.jsonPath, result.WriteJSON), writeOutput(o.htmlPath, result.WriteHTML))
	if err == nil && !result.Passed {
		return errors.New("an expectation was missed")
	}
	return err
}

// checkOutput finds a mistaken path before the run, rather than minutes later.
func checkOutput(path, scenarioPath string) error {
	if path == "" {
		return nil
	}
	if dir, err := os.Stat(filepath.Dir(path)); err != nil || !dir.IsDir() {
		return fmt.Errorf("cannot write %s: there is no directory %s", path, filepath.Dir(path))
	}
	existing, err := os.Stat(path)
	input, inputErr := os.Stat(scenarioPath)
	if err == nil && (existing.IsDir() || inputErr == nil && os.SameFile(existing, input)) {
		return fmt.Errorf("cannot write %s: it is a directory, or the scenario itself", path)
	}
	return nil
}

func writeOutput(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return err
	}
	return os.WriteFile(path, content.Bytes(), 0o644)
}

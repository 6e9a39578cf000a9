// Command release makes and publishes what a release consists of, with no container engine. The Makefile runs it:
// see docs/releasing.md.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	root := &cobra.Command{Use: "release", SilenceUsage: true}
	root.AddCommand(imageCommand(), pushChartsCommand(), sbomCommand())
	return root
}

func imageCommand() *cobra.Command {
	var (
		spec               imageSpec
		repository, output string
		epoch              int64
		push, plainHTTP    bool
	)
	cmd := &cobra.Command{
		Use:   "image PROGRAM...",
		Short: "Write an image of linux/amd64 programs. The first is its entry point",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, programs []string) error {
			tag, err := parseTag(repository, spec.version, plainHTTP)
			if err != nil {
				return err
			}
			spec.programs, spec.created = programs, time.Unix(epoch, 0).UTC()
			image, err := spec.build()
			if err != nil {
				return err
			}
			digest, err := image.Digest()
			if err != nil {
				return err
			}
			if err := writeArchive(output, tag, image, spec.created); err != nil {
				return fmt.Errorf("writing %s: %w", output, err)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s: %s@%s\n", output, tag, digest)
			if !push {
				return nil
			}
			return upload(cmd.Context(), cmd.OutOrStdout(), tag, image)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&repository, "name", "", "the image's name, with its registry")
	flags.StringVar(&spec.version, "version", "dev", "the image's tag")
	flags.StringVar(&spec.revision, "revision", "", "the commit that the programs were built from")
	flags.Int64Var(&epoch, "epoch", 0, "the time of that commit, in seconds since 1970")
	flags.StringVar(&spec.license, "license", "LICENSE", "the licence file")
	flags.StringVar(&output, "output", "dist/image.tar", "the archive to write")
	flags.BoolVar(&push, "push", false, "also push the image")
	flags.BoolVar(&plainHTTP, "plain-http", false, "allow a registry without TLS")
	return cmd
}

func pushChartsCommand() *cobra.Command {
	var plainHTTP bool
	cmd := &cobra.Command{
		Use:   "push-charts REPOSITORY PACKAGE...",
		Short: "Push packaged charts to where `helm push PACKAGE oci://REPOSITORY` would",
		Args:  cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, path := range args[1:] {
				if err := pushChart(cmd.Context(), cmd.OutOrStdout(), args[0], path, plainHTTP); err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&plainHTTP, "plain-http", false, "allow a registry without TLS")
	return cmd
}

func sbomCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "sbom VERSION PROGRAM...",
		Short: "Print a CycloneDX bill of materials for Go programs",
		Args:  cobra.MinimumNArgs(2),
		RunE:  func(cmd *cobra.Command, args []string) error { return writeSBOM(cmd.OutOrStdout(), args[0], args[1:]) },
	}
}

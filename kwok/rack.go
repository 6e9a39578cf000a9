package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const maxKubeconfigMiB = 4

type rackCommand struct{ rackFile, listen, kubeconfig string }

func newRackCommand() *cobra.Command {
	var c rackCommand
	cmd := &cobra.Command{
		Use:   "rack",
		Short: "Run the simulated rack alone until interrupted, and print how to reach it",
		Args:  cobra.NoArgs,
		RunE:  c.run,
	}
	cmd.Flags().StringVar(&c.rackFile, "rack", "", "rack file")
	cmd.Flags().StringVar(&c.listen, "listen", "127.0.0.1:0", "loopback address and port; port 0 picks a free one")
	cmd.Flags().StringVar(&c.kubeconfig, "kubeconfig", "", "a scratch cluster for the guests to join, as its administrator")
	return cmd
}

func (c *rackCommand) run(cmd *cobra.Command, _ []string) error {
	config, err := loadRack(cmd.Context(), c.rackFile)
	if err != nil {
		return err
	}
	simulated, err := rack.New(config, clock.RealClock{})
	if err != nil {
		return err
	}
	listener, err := listenOnLoopback(c.listen)
	if err != nil {
		return err
	}
	defer listener.Close()

	env := []string{"OXIDE_HOST=http://" + listener.Addr().String(), "OXIDE_TOKEN=" + simulated.Token(), "OXIDE_PROJECT=" + simulated.Project()}
	if c.kubeconfig != "" {
		stop, err := c.startGuests(cmd, simulated)
		if err != nil {
			return err
		}
		defer stop()
		env = append([]string{"KUBECONFIG=" + c.kubeconfig}, env...)
	}
	lines, err := exportLines(env)
	if err != nil {
		return err
	}
	fmt.Fprint(cmd.OutOrStdout(), lines)

	server := &http.Server{Handler: simulated, ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(cmd.Context(), func() { _ = server.Close() })()
	if err := server.Serve(listener); cmd.Context().Err() == nil {
		return err
	}
	return nil
}

func (c *rackCommand) startGuests(cmd *cobra.Command, simulated *rack.Rack) (stop func(), err error) {
	if c.kubeconfig, err = filepath.Abs(c.kubeconfig); err != nil {
		return nil, err
	}
	if info, err := os.Stat(c.kubeconfig); err == nil && (!info.Mode().IsRegular() || info.Size() > maxKubeconfigMiB<<20) {
		return nil, fmt.Errorf("--kubeconfig: %s is not a file within the limit of %d MiB", c.kubeconfig, maxKubeconfigMiB)
	}
	config, err := clientcmd.BuildConfigFromFlags("", c.kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	return guest.Start(cmd.Context(), guest.Options{Rack: simulated, Cluster: config, Log: cmd.ErrOrStderr()})
}

// listenOnLoopback takes a missing host for 127.0.0.1, and refuses any that other machines could reach.
func listenOnLoopback(address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	if !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("--listen: %s is not a loopback address, and the simulated rack listens on no other", host)
	}
	return net.Listen("tcp", net.JoinHostPort(host, port))
}

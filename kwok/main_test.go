package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestBadArgumentsAreNamed(t *testing.T) {
	for args, message := range map[string]string{
		"up --guests qemu":                   `not "qemu"`,
		"up --proxy-mode nftables":           "need --guests real",
		"up --guests real --proxy-mode ipvs": `not "ipvs"`,
		"up --without ccm --ccm-arg=-v=4":    "leaves the CCM out",
		"up --without scheduler":             `not "scheduler"`,
		"up --rack missing.yaml":             "missing.yaml",
		"rack --rack missing.yaml":           "missing.yaml",
		"rack --listen 8080":                 "--listen",
		"rack --listen 0.0.0.0:0":            "not a loopback address",
		"rack --kubeconfig missing.conf":     "missing.conf",
	} {
		root := newRootCommand()
		root.SetArgs(strings.Fields(args))
		root.SetErr(io.Discard)
		if err := root.ExecuteContext(t.Context()); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("%s: got %v, want %q", args, err, message)
		}
	}
}

func TestRackServesWhereItSaysUntilInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	output, writer := io.Pipe()
	root := newRootCommand()
	root.SetArgs([]string{"rack"})
	root.SetOut(writer)
	ended := make(chan error, 1)
	go func() {
		defer writer.Close()
		ended <- root.ExecuteContext(ctx)
	}()

	env := map[string]string{}
	for lines := bufio.NewScanner(output); len(env) < 3 && lines.Scan(); {
		name, value, _ := strings.Cut(strings.TrimPrefix(lines.Text(), "export "), "=")
		env[name] = value
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, env["OXIDE_HOST"]+"/v1/projects/"+env["OXIDE_PROJECT"], nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+env["OXIDE_TOKEN"])
	request.Header.Set("Api-Version", "2026060800.0.0")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	interrupt()
	if err := <-ended; err != nil || response.StatusCode != http.StatusOK {
		t.Errorf("the rack answered %s and ended with %v", response.Status, err)
	}
}

package cluster

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestStartNamesTheProgramThatIsMissingOrFails(t *testing.T) {
	for name, test := range map[string]struct{ script, message string }{
		"missing": {"", "kube-apiserver is not in"},
		"failing": {"#!/bin/sh\necho no such flag\nexit 2\n", "exit status 2. The end of its log:\nno such flag"},
	} {
		t.Run(name, func(t *testing.T) {
			options := Options{Dir: t.TempDir(), BinDir: t.TempDir()}
			if test.script != "" {
				must(t, os.WriteFile(filepath.Join(options.BinDir, "kube-apiserver"), []byte(test.script), 0o700))
			}
			// A second attempt shows that the first let go of the directory.
			for range 2 {
				if _, err := Start(t.Context(), options); err == nil || !strings.Contains(err.Error(), test.message) {
					t.Fatalf("got %v, want %q", err, test.message)
				}
			}
		})
	}
}

func emptyCluster(t *testing.T) *Cluster {
	c := &Cluster{work: &workspace{crashes: make(chan *Process, 2)}}
	t.Cleanup(c.Stop)
	must(t, c.openWorkspace(t.Context()))
	return c
}

func TestOnlyAnUnaskedEndIsACrash(t *testing.T) {
	t.Setenv("OXIDE_TOKEN", "the caller's own")
	c := emptyCluster(t)
	sleeper, err := c.Run(Command{Name: "sleeper", Path: "sleep", Args: []string{"600"}})
	must(t, err)
	before := sleeper.PID()
	must(t, sleeper.Restart())
	if sleeper.PID() == before || sleeper.Err() != nil {
		t.Errorf("after a restart it has PID %d, as before %d, and the error %v", sleeper.PID(), before, sleeper.Err())
	}

	_, err = c.Run(Command{Name: "quitter", Path: "sh", Args: []string{"-c", `echo "token=[$OXIDE_TOKEN]"`}})
	must(t, err)
	if crashed := <-c.Crashes(); crashed.Name != "quitter" || !strings.Contains(crashed.Err().Error(), "token=[]") {
		t.Errorf("the first crash is %v", crashed.Err())
	}

	c.Stop()
	if _, err := os.Stat(c.Dir); err == nil || sleeper.Err() == nil {
		t.Error("Stop left the temporary directory or a process")
	}
}

func TestFreePortsDifferAndCanBeBound(t *testing.T) {
	seen := map[int]bool{}
	for range 200 {
		port, err := FreePort()
		must(t, err)
		if seen[port] {
			t.Fatalf("port %d was given twice", port)
		}
		seen[port] = true
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		must(t, err)
		must(t, listener.Close())
	}
}

func TestManifestsAreReadAsUsersSaveThem(t *testing.T) {
	const clean = "---\n# Nothing yet.\n---\nkind: A\nmetadata: {name: a}\n--- # The next.\nkind: B\nmetadata: {name: b, namespace: other}\n---\n"
	for name, manifests := range map[string]string{
		"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\uFEFF" + clean,
	} {
		var got []string
		must(t, eachObject(manifests, func(object *unstructured.Unstructured) error {
			got = append(got, object.GetNamespace()+"/"+object.GetName())
			return nil
		}))
		if diff := cmp.Diff([]string{"default/a", "other/b"}, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

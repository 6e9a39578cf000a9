package cli

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
)

func TestAMistakeOnTheCommandLineIsNamedAndDoesNothing(t *testing.T) {
	for _, test := range []struct{ line, want string }{
		{"stats", "Did you mean this? status"},
		{"status extra", `unknown command "extra"`},
		{"status -o wide", "use json or yaml"},
		{"status --profile a --host b", "[host profile] were all set"},
		{"init --family Nomad", "is not one of Kubeadm, RKE2, K3s, Talos"},
		{"init --name Big_Pool", `--name "Big_Pool" is not valid`},
		{"values --zone a/b", `--zone "a/b" is not valid`},
		{"values --secret-file ./oxide-values.yaml", "must differ"},
		{"teardown --yes --cluster-id=", "--cluster-id is empty"},
		{"teardown --yes -n shop", "covers the whole cluster"},
		{"teardown --yes --timeout=-1s", "must not be negative"},
		{"teardown --list --cluster-id x", "were all set"},
	} {
		t.Run(test.line, func(t *testing.T) {
			newWorld(t).run(strings.Fields(test.line)...).want(exitUsage, test.want, "--help")
		})
	}
}

func TestKubectlIsGivenCompletions(t *testing.T) {
	w := newWorld(t)
	w.login("[profile.lab]\n[profile.prod]\n")
	kubeconfig := w.write("kubeconfig", "apiVersion: v1\nkind: Config\ncontexts: [{name: east, context: {cluster: c}}]\n")
	for line, want := range map[string]string{
		"te":                "teardown",
		"init --family ":    "Kubeadm RKE2 K3s Talos :4",
		"status -o ":        "json yaml :4",
		"values --profile ": "lab prod :4",
		"status --kubeconfig " + kubeconfig + " --context ": "east :4",
	} {
		argv := slices.Concat([]string{filepath.Join("bin", "kubectl_complete-oxide")}, strings.Split(line, " "))
		w.run(arguments(argv)...).want(exitOK, want)
	}
	w.run("completion", "zsh").want(exitOK, "#compdef kubectl-oxide")
}

func TestHelpListsTheExitCodesAndTheKubeconfigFlags(t *testing.T) {
	w := newWorld(t)
	w.run("--help").want(exitOK, "3 check found a failure", "--kubeconfig", "kubectl oxide options")
	w.run("options").want(exitOK, "--as ", "--request-timeout", "--namespace")
	w.run("--version").want(exitOK, "kubectl oxide version test")
}

func TestWithNoKubeconfigNoServerIsGuessed(t *testing.T) {
	w := newWorld(t)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	a := newApp("test", genericiooptions.IOStreams{Out: &bytes.Buffer{}})
	*a.kubeFlags.KubeConfig = w.write("empty", "")
	if _, err := a.kube(); err == nil || !strings.Contains(err.Error(), "pass --kubeconfig") {
		t.Errorf("got %v, want the flag to be named", err)
	}
}

func TestACommandRefusesAClusterThatLivesElsewhere(t *testing.T) {
	for _, test := range []struct{ host, project, want string }{
		{testHost, "other", "uses project other, not demo"},
		{"silo.example", "demo", "uses the rack silo.example, not " + testHost},
	} {
		w := newWorld(t)
		w.add(credentials(test.host, test.project, "x"), provider(), nodePool("default"))
		for _, line := range []string{"status", "init", "capture", "teardown --yes"} {
			w.run(strings.Fields(line)...).want(exitError, test.want)
			if len(w.kubeWrites) > 0 {
				t.Errorf("%s wrote %v", line, w.kubeWrites)
			}
		}
	}
}

func TestTheProjectDefaultsToTheControllers(t *testing.T) {
	w := newWorld(t)
	t.Setenv("OXIDE_PROJECT", "")
	w.run("status").want(exitError, "no project is named. Pass --project")
	w.install(w.Rack.Token(), provider(), ccm())
	w.run("status").want(exitOK, "in project demo")
}

func TestCRDsNeedNoClusterAndNoRack(t *testing.T) {
	w := newWorld(t)
	w.kube = nil
	t.Setenv("OXIDE_HOST", "")
	text := w.run("crds").want(exitOK, "name: nodeclaims.karpenter.sh", "name: oxidenodeclasses.karpenter.k8s.oxide").stdout
	for _, mark := range []string{"helm.sh/resource-policy: keep", "argocd.argoproj.io/sync-options: Prune=false,Delete=false"} {
		if n := strings.Count(text, mark); n != 5 {
			t.Errorf("%d CRDs have %s", n, mark)
		}
	}
	if list := decode[struct{ Items []struct{ Kind string } }](w.run("crds", "-o", "json")); len(list.Items) != 5 || strings.Contains(text, "\nstatus:") {
		t.Errorf("the list has %v, or a status is printed", list.Items)
	}
}

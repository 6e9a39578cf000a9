package cli

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/login"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/values"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// login gives the user a credentials.toml in place of the variables.
func (w *world) login(text string) {
	w.t.Setenv("OXIDE_HOST", "")
	w.t.Setenv("OXIDE_TOKEN", "")
	w.write(filepath.Join(os.Getenv("HOME"), ".config", "oxide", "credentials.toml"), text)
}

func profile(name, token string) string {
	return fmt.Sprintf("[profile.%s]\nhost = %q\ntoken = %q\nuser = \"someone\"\n", name, testHost+"/", token)
}

func TestValuesPutsTheTokenInTheSecretAndNowhereElse(t *testing.T) {
	w := newWorld(t)
	token := w.newToken(enoughRoles, 0)
	w.login(profile("lab", token))
	w.add(daemonSet("kube-proxy"))
	o := w.run("values", "--registry", "registry.example/k8s", "--zone", "true", "--cluster-id", "0123").want(exitOK, "token from profile lab")

	var secret corev1.Secret
	w.must(yaml.UnmarshalStrict([]byte(o.stdout), &secret))
	if diff := cmp.Diff(map[string][]byte{"oxide-host": []byte(testHost), "oxide-project": []byte("demo"), "oxide-token": []byte(token)}, secret.Data); diff != "" {
		t.Error(diff)
	}
	if secret.Kind != "Secret" || secret.Namespace != "kube-system" || secret.Name != "oxide-credentials" {
		t.Errorf("got %v %v", secret.TypeMeta, secret.ObjectMeta)
	}
	text := w.read("oxide-values.yaml")
	if want := "oxide:\n  clusterID: \"0123\"\n  secretName: oxide-credentials\n  zone: \"true\"\nprivateAddress: Companion\nregistry: registry.example/k8s\n"; !strings.HasSuffix(text, want) {
		t.Errorf("the values are:\n%s", text)
	}
	if rest := text + o.stderr; strings.Contains(rest, token) || strings.Contains(rest, base64.StdEncoding.EncodeToString([]byte(token))) || strings.Contains(o.stderr, "warning") {
		t.Errorf("want no token and no warning in:\n%s", rest)
	}
}

func TestTheSecretFileIsPrivateEvenIfItWasNot(t *testing.T) {
	w := newWorld(t)
	w.must(os.Chmod(w.write("secret.json", "old"), 0o644))
	o := w.run("values", "--secret-file", "secret.json", "-o", "json", "-n", "oxide", "--values-file=").want(exitOK)
	info, err := os.Stat("secret.json")
	w.must(err)
	if o.stdout != "" || info.Mode().Perm() != 0o600 || !strings.Contains(w.read("secret.json"), `"namespace": "oxide"`) {
		t.Errorf("stdout %q, mode %v, file:\n%s", o.stdout, info.Mode(), w.read("secret.json"))
	}
	if _, err := os.Stat("oxide-values.yaml"); err == nil {
		t.Error("a values file was written though none was wanted")
	}
}

func TestTheSecretIsNotPrintedToATerminal(t *testing.T) {
	o := valuesOptions{Values: values.Values{Oxide: values.Oxide{SecretName: "s"}}}
	if err := o.validate("", true); err == nil || !strings.Contains(err.Error(), "kubectl apply") {
		t.Errorf("got %v, want the way to pipe it", err)
	}
}

func TestAnEditedValuesFileIsNeverLost(t *testing.T) {
	w := newWorld(t)
	const edited = "# Mine.\r\nregistry: mine.example\r\noxide: {secretName: oxide-credentials}\r\nflags: {firewall-mode: All}\r\n"
	w.write("oxide-values.yaml", edited)
	w.run("values").want(exitOK, "oxide-values.yaml is up to date")
	if o := w.run("values", "--zone", "b").want(exitError, "pass --overwrite"); o.stdout != "" || w.read("oxide-values.yaml") != edited {
		t.Errorf("a refusal printed %q or changed the file", o.stdout)
	}
	w.run("values", "--zone", "b", "--overwrite").want(exitOK, "Wrote oxide-values.yaml")
}

func TestOnlyTheCertificatesOfACAFileReachTheValues(t *testing.T) {
	w := newWorld(t)
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("public")}))
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("private")}))
	w.run("values", "--ca-file", w.write("ca.pem", strings.ReplaceAll(key+certificate, "\n", "\r\n"))).want(exitOK)
	var saved values.Values
	w.must(yaml.UnmarshalStrict([]byte(w.read("oxide-values.yaml")), &saved))
	if saved.Oxide.CABundle != certificate {
		t.Errorf("the bundle is %q", saved.Oxide.CABundle)
	}
}

func TestCredentialsAreChosenInOrder(t *testing.T) {
	w := newWorld(t)
	lab, prod, inFile := w.newToken(enoughRoles, 0), w.newToken(enoughRoles, 0), w.newToken(enoughRoles, 0)
	wantToken := func(want string, args ...string) {
		t.Helper()
		secret := decode[corev1.Secret](w.run(append([]string{"values", "-o", "json"}, args...)...).want(exitOK))
		if string(secret.Data["oxide-token"]) != want {
			t.Errorf("%v took another token", args)
		}
	}
	w.login(profile("lab", lab) + profile("prod", prod))
	w.write(filepath.Join(os.Getenv("HOME"), ".config", "oxide", "config.toml"), `default-profile = "prod"`)
	wantToken(prod)
	t.Setenv("OXIDE_HOST", testHost)
	w.useToken(w.Rack.Token())
	wantToken(w.Rack.Token())
	t.Setenv("OXIDE_PROFILE", "lab")
	wantToken(lab)
	wantToken(prod, "--profile", "prod")
	wantToken(inFile, "--token-file", w.write("token", inFile+"\r\n"))
}

func TestValuesSaysWhatIsWrongWithALogin(t *testing.T) {
	const day = 24 * time.Hour
	for _, test := range []struct {
		name    string
		prepare func(*world)
		args    []string
		code    int
		want    string
	}{
		{"no login", func(w *world) { w.t.Setenv("OXIDE_HOST", ""); w.t.Setenv("OXIDE_TOKEN", "") }, nil, exitError, "run `oxide auth login --host URL`"},
		{"a missing profile", func(w *world) { w.login(profile("lab", "x")) }, []string{"--profile", "prod"}, exitError, `has no profile "prod"; it has lab`},
		{"two profiles and no default", func(w *world) { w.login(profile("a", "x") + profile("b", "y")) }, nil, exitError, "pass --profile, to one of a, b"},
		{"a host whose token would have to come from a profile", func(w *world) { w.login(profile("a", "x")) }, []string{"--host", testHost}, exitError, "a host but no token"},
		{"a token with no host", func(w *world) { w.t.Setenv("OXIDE_HOST", "") }, nil, exitError, "a token but no host"},
		{"an expired profile", func(w *world) { w.login(profile("lab", w.newToken(enoughRoles, -day))) }, nil, exitError, "refuses the token from profile lab, which is expired"},
		{"a mistyped project", func(*world) {}, []string{"--project", "dmeo"}, exitError, `project "dmeo" does not exist`},
		{"too few roles", func(w *world) { w.useToken(w.newToken(rack.Roles{Silo: rack.Viewer}, 0)) }, nil, exitError, "may not create instances"},
		{"a token near expiry", func(w *world) { w.useToken(w.newToken(enoughRoles, 3*day)) }, nil, exitOK, "warning: the token from OXIDE_TOKEN expires in 3d"},
		{"too many roles", func(w *world) { w.useToken(w.newToken(rack.Roles{Silo: rack.Admin}, 0)) }, nil, exitOK, "has more than it needs: admin on the silo"},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld(t)
			test.prepare(w)
			o := w.run(append([]string{"values"}, test.args...)...).want(test.code, test.want)
			if files, _ := os.ReadDir("."); test.code != exitOK && (o.stdout != "" || len(files) > 0) {
				t.Errorf("a failure printed %q and wrote %v", o.stdout, files)
			}
		})
	}
}

func TestAHostThatIsNoTrustedSiloIsNamed(t *testing.T) {
	private, website := httptest.NewTLSServer(http.NotFoundHandler()), httptest.NewServer(http.NotFoundHandler())
	defer private.Close()
	defer website.Close()
	for host, want := range map[string]string{private.URL: "pass the rack's CA with --ca-file", website.URL: "is not an Oxide silo"} {
		user := login.Login{Config: oxide.Config{Host: host, Token: "x", Project: "demo"}}
		if _, _, err := user.Connect(t.Context(), oxide.WithReadRetries(0)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestARotationNamesAControllerThatItWouldMiss(t *testing.T) {
	w := newWorld(t)
	moved := ccm()
	moved.Namespace = "cloud"
	w.install(w.Rack.Token(), provider(), moved)
	o := w.run("values").want(exitOK, "oxide-cloud-controller-manager reads another Secret", "values -n cloud --secret-name oxide-credentials")
	if strings.Contains(o.stderr, "karpenter-provider-oxide reads") {
		t.Errorf("warned of the provider, which reads this Secret:\n%s", o.stderr)
	}
}

func TestARotationDoesNotMoveAClusterToAnotherProject(t *testing.T) {
	w := newWorld(t)
	w.add(credentials(testHost, "production", w.Rack.Token()), provider())
	if o := w.run("values").want(exitError, "uses project production, not demo"); o.stdout != "" {
		t.Errorf("printed %q", o.stdout)
	}
	w.run("values", "--secret-file", "secret.yaml").want(exitOK)
}

func TestOnlyTheCCMsTokenMustWriteTheFirewall(t *testing.T) {
	w := newWorld(t)
	writer, theirs := ccm(), credentials(testHost, w.Rack.Project(), w.newToken(rack.Roles{Silo: rack.Viewer, Project: rack.Collaborator}, time.Hour))
	writer.Namespace, theirs.Namespace = "cloud", "cloud"
	writer.Spec.Template.Spec.Containers[0].Args = []string{"--firewall-mode=Frontend"}
	w.add(theirs)
	w.install(w.newToken(enoughRoles, 0), provider(), writer)
	w.run("check").want(exitOK, "Secret cloud/oxide-credentials expires", "values -n cloud --secret-name oxide-credentials")
}

func TestWithNoKubeProxyTheValuesSayWhereTheAPIServerIs(t *testing.T) {
	kubeadm := func(server string) func(*world) {
		return func(w *world) {
			w.add(configMap("kube-public", "cluster-info", map[string]string{"kubeconfig": "clusters: [{name: '', cluster: {server: '" + server + "'}}]"}))
		}
	}
	for _, test := range []struct {
		name       string
		prepare    func(*world)
		args, want string
	}{
		{"kubeadm", kubeadm("https://172.30.0.5:6443"), "", "172.30.0.5:6443"},
		{"kubeadm on IPv6 and the default port", kubeadm("https://[fd00::5]"), "", "[fd00::5]:443"},
		{"Talos", func(w *world) { w.add(w.talosNode()) }, "", "localhost:7445"},
		{"RKE2", func(w *world) { w.server("rke2", `["server","--disable-kube-proxy","true"]`) }, "", "127.0.0.1:6443"},
		{"K3s", func(w *world) { w.server("k3s", `["server","--disable-kube-proxy"]`) }, "", "127.0.0.1:6444"},
		{"K3s with its kube-proxy", func(w *world) { w.server("k3s", `["server"]`) }, "", ""},
		{"the flag", func(w *world) { w.add(w.talosNode()) }, "--api-server api.example:443", "api.example:443"},
		{"a Secret for any cluster", func(w *world) { w.add(w.talosNode()) }, "--secret-file secret.yaml", ""},
		{"a file from before", func(w *world) {
			w.add(w.talosNode())
			w.write("oxide-values.yaml", "oxide: {secretName: oxide-credentials}")
		}, "", ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld(t)
			test.prepare(w)
			w.run(strings.Fields("values " + test.args)...).want(exitOK)
			var saved values.Values
			w.must(yaml.UnmarshalStrict([]byte(w.read("oxide-values.yaml")), &saved))
			if got := saved.APIServer.String(); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
			w.run("values").want(exitOK, "is up to date")
		})
	}
	w := newWorld(t)
	w.run("values").want(exitOK, "warning: the cluster has no kube-proxy", "pass --api-server")
	for _, address := range []string{"https://api.example:6443", "api.example", ":6443", "api.example:0", "a b:1"} {
		w.run("values", "--api-server", address).want(exitUsage, "use a host and a port")
	}
}

func TestOnlyANewInstallationGetsCompanionsUnasked(t *testing.T) {
	install := func(args ...string) func(*world) {
		return func(w *world) { w.install(w.Rack.Token(), provider(), ccmWithFlags(args...)) }
	}
	file := func(text string) func(*world) {
		return func(w *world) { w.write("oxide-values.yaml", "oxide: {secretName: oxide-credentials}\r\n"+text) }
	}
	neighbour := func(w *world) {
		w.routedAddress("web", markOf("another-cluster", ownership.Service, "web").String(), "")
	}
	for name, test := range map[string]struct {
		prepare    func(*world)
		args, want string
	}{
		"a new cluster":                    {func(*world) {}, "", "Companion"},
		"beside another cluster":           {neighbour, "", "Companion"},
		"no cluster, in an unused project": {func(w *world) { w.kube = nil }, "", "Companion"},
		"no cluster, in a used project":    {func(w *world) { neighbour(w); w.kube = nil }, "", ""},
		"any cluster, in a used project":   {neighbour, "--secret-file secret.yaml", ""},
		"a released CCM":                   {install(), "", ""},
		"a CCM with companions":            {install("--private-address=Companion"), "", "Companion"},
		"a CCM that was uninstalled":       {func(w *world) { w.addService(service("web", w.address("web", "", ""))) }, "", ""},
		"a file from before":               {file(""), "", ""},
		"a file from before, replaced":     {file(""), "--overwrite", ""},
		"a file with a choice, replaced":   {file("privateAddress: Companion"), "--overwrite", "Companion"},
		"the flag":                         {install(), "--private-address Companion", "Companion"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			test.prepare(w)
			w.run(strings.Fields("values " + test.args)...).want(exitOK)
			var saved values.Values
			w.must(yaml.UnmarshalStrict([]byte(w.read("oxide-values.yaml")), &saved))
			if got := saved.PrivateAddress.String(); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
			w.run("values").want(exitOK, "is up to date")
		})
	}
	newWorld(t).run("values", "--private-address", "both").want(exitUsage, "use Status or Companion")
}

package bootstrap

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func TestAgentTokenPinsTheServersCA(t *testing.T) {
	ca := testdata(t, "ca.crt")
	chain, _, err := cert.GenerateSelfSignedCertKey("intermediate", nil, nil)
	check(t, err)
	certificates, err := cert.ParseCertsPEM(chain)
	check(t, err)
	for _, test := range []struct {
		ca          []byte
		token, want string
	}{
		{ca, testToken, fmt.Sprintf("K10%x::%s", sha256.Sum256(ca), testToken)},
		{chain, testToken, fmt.Sprintf("K10%x::%s", sha256.Sum256(certificates[1].Raw), testToken)},
		{slices.Concat(ca, chain), testToken, fmt.Sprintf("K10%x::%s", sha256.Sum256(slices.Concat(ca, chain)), testToken)},
		{ca, "password", fmt.Sprintf("K10%x::node:password", sha256.Sum256(ca))},
		{ca, "K10abc::server:password", "K10abc::server:password"},
	} {
		if got := secureToken(test.ca, test.token); got != test.want {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}
}

func TestTalosTakesTheSpecsEndpointAndCA(t *testing.T) {
	j := fullJoin(t, v1alpha1.FamilyTalos)
	j.server = server{endpoint: "https://other.example", ca: []byte("other")}
	var got talosFields
	check(t, yaml.Unmarshal(mustRender(t, v1alpha1.FamilyTalos, j), &got))
	if c := got.Cluster; c.ControlPlane.Endpoint != j.endpoint || string(c.CA.Certificate) != "other" || c.Token != testToken {
		t.Errorf("got %+v", c)
	}
}

func TestTalosSettingsStayInTheDocumentsThatHoldThem(t *testing.T) {
	j := fullJoin(t, v1alpha1.FamilyTalos)
	j.base, j.disks = testdata(t, "talos-documents.yaml"), nil
	for given, want := range map[*server]server{
		{}: {endpoint: "https://talos.example:6443", ca: []byte("cluster CA")},
		{endpoint: "https://other.example", ca: []byte("other\nCA\n")}: {endpoint: "https://other.example", ca: []byte("other\nCA\n")},
	} {
		j.server = *given
		main, rest, _ := strings.Cut(string(mustRender(t, v1alpha1.FamilyTalos, j)), "---\n")
		if main != "version: v1alpha1\nmachine:\n  type: worker\n  token: trustd.0123456789abcdef\ncluster:\n  token: "+testToken+"\n" {
			t.Errorf("the main document has more than a new token:\n%s", main)
		}
		var got struct {
			Endpoint                string
			AcceptedCAs, ClusterDNS []string
			ExtraArgs               map[string]string
			Config                  talosKubelet
		}
		for document := range strings.SplitSeq(rest, "---\n") {
			check(t, yaml.Unmarshal([]byte(document), &got))
		}
		taints := append([]corev1.Taint{{Key: "own", Effect: corev1.TaintEffectNoSchedule}}, j.taints...)
		if got.Endpoint != want.endpoint || !slices.Equal(got.AcceptedCAs, []string{string(want.ca)}) ||
			got.ExtraArgs["cloud-provider"] != "external" || got.ExtraArgs["node-labels"] != strings.Join(j.labelList(), ",") ||
			!slices.Equal(got.ClusterDNS, j.kubelet.ClusterDNS) || got.Config.MaxPods == nil || !slices.Equal(got.Config.RegisterWithTaints, taints) {
			t.Errorf("the other documents are:\n%s", rest)
		}
	}
}

func TestDiskMayNotOverlapTheKubeletsStorage(t *testing.T) {
	for path, refused := range map[string]bool{
		"/var/lib/kubelet": true, "/var/lib/rancher/k3s": true, "/var/log": true, "/var/lib/kubelet-data": false, "/var/lib/containerd": false,
	} {
		for _, disks := range [][]disk{
			{{Name: "a", MountPath: path, KubeletStorage: true}},
			{{Name: "a", MountPath: path}, {Name: "b", MountPath: kubeletDiskPath, KubeletStorage: true}},
		} {
			j := fullJoin(t, v1alpha1.FamilyK3s)
			j.disks = disks
			if _, err := render(v1alpha1.FamilyK3s, j, 0); refused {
				wantInvalid(t, err, ReasonInvalidSettings, "data disk a")
			} else {
				check(t, err)
			}
			j.disks = []disk{{MountPath: path}}
			mustRender(t, v1alpha1.FamilyK3s, j)
		}
	}
}

func TestTalosRefusesWhatCannotWork(t *testing.T) {
	replace := func(old, new string) func(*join) {
		return func(j *join) { j.base = []byte(strings.Replace(string(j.base), old, new, 1)) }
	}
	for _, test := range []struct {
		change          func(*join)
		reason, message string
	}{
		{replace("type: worker", "type: controlplane"), ReasonInvalidUserData, "machine.type: worker"},
		{replace("type: worker", "type: *hunter2"), ReasonInvalidUserData, "not valid YAML"},
		{replace("version: v1alpha1", "hunter2: 1"), ReasonInvalidUserData, "no document with version"},
		{replace("endpoint:", "other:"), ReasonInvalidUserData, "no cluster.controlPlane.endpoint"},
		{replace("rack=a", "[rack=a]"), ReasonInvalidUserData, "one comma-separated string"},
		{replace("  env:", "  network: {hostname: a}\n  env:"), ReasonInvalidUserData, "host name"},
		{replace("node-labels", "hostname-override"), ReasonInvalidUserData, "sets a host name"},
		{replace("node-labels", "register-with-taints"), ReasonInvalidUserData, "argument register-with-taints"},
		{replace("node-labels", "kube-reserved"), ReasonInvalidUserData, "argument kube-reserved"},
		{replace("KmsgLogConfig\nname: remote", "VolumeConfig\nname: EPHEMERAL\nprovisioning: {diskSelector: {match: system_disk}}"), ReasonInvalidSettings, "volume EPHEMERAL"},
		{replace("KmsgLogConfig\nname: remote", "UserVolumeConfig\nname: cache\nvolumeType: directory"), ReasonInvalidSettings, "to be a partition"},
		{func(j *join) { j.userData = []byte(userScript) }, ReasonInvalidSettings, "no cloud-init"},
		{func(j *join) { j.disks = []disk{{MountPath: "/data"}} }, ReasonInvalidSettings, "/var/mnt/NAME"},
		{func(j *join) { j.disks[0].prefilled = true }, ReasonInvalidSettings, "only blank"},
	} {
		t.Run(test.message, func(t *testing.T) {
			j := fullJoin(t, v1alpha1.FamilyTalos)
			test.change(&j)
			_, err := render(v1alpha1.FamilyTalos, j, 0)
			wantInvalid(t, err, test.reason, test.message)
		})
	}
}

func TestCustomRefusesWhatCannotWork(t *testing.T) {
	for _, test := range []struct {
		join            join
		reason, message string
	}{
		{join{base: []byte("a\n{{ .Token")}, ReasonInvalidUserData, "template:2"},
		{join{base: []byte("{{ .Tokn }}")}, ReasonInvalidUserData, "Tokn"},
		{join{base: []byte("{{ range .UserData }}{{ end }}"), userData: []byte("#!/bin/sh\nlogin hunter2\n")}, ReasonInvalidUserData, "<.UserData>: range"},
		{join{base: []byte("{{ range slice .Token 1 }}{{ end }}"), token: "a-hunter2"}, ReasonInvalidUserData, "range can't iterate"},
		{join{base: []byte("{{ if false }}a{{ end }}\n")}, ReasonInvalidUserData, "no user data"},
		{join{base: []byte("#cloud-config\na: [")}, ReasonInvalidUserData, "not valid YAML"},
		{join{base: []byte("{{ range 1000000000 }}a{{ end }}")}, ReasonUserDataTooLarge, "32768"},
		{join{base: []byte("a"), userData: []byte(userScript)}, ReasonInvalidSettings, "does not use .UserData"},
		{join{base: []byte("a"), disks: []disk{{}}}, ReasonInvalidSettings, "does not use .Disks"},
	} {
		t.Run(test.message, func(t *testing.T) {
			_, err := render(v1alpha1.FamilyCustom, test.join, 0)
			wantInvalid(t, err, test.reason, test.message)
		})
	}
}

func TestRedactRemovesSecretsAndKeepsTheCause(t *testing.T) {
	hash := strings.Repeat("0a", 32)
	for text, want := range map[string]string{
		"kubeadm join with " + testToken + " failed":                                  "kubeadm join with [redacted] failed",
		"using K10" + hash + "::node:hunter2 now":                                     "using [redacted] now",
		"+ export DB_PASSWORD='hunter2 x' HOME=/root":                                 "+ export DB_PASSWORD=[redacted] HOME=/root",
		`{"token": "hunter2", "a": 1}`:                                                `{"token": [redacted], "a": 1}`,
		"AWS_SECRET_ACCESS_KEY=hunter2":                                               "AWS_SECRET_ACCESS_KEY=[redacted]",
		"agent --agent-token hunter2 --debug":                                         "agent --agent-token [redacted] --debug",
		"Authorization: Bearer hunter2":                                               "Authorization: Bearer [redacted]",
		"curl https://me:hunter2@example.com/a":                                       "curl https://[redacted]example.com/a",
		"got oxide-token-0123abcd and eyJhbGci.eyJzdWIi.c2ln.":                        "got [redacted] and [redacted].",
		"a\n-----BEGIN EC PRIVATE KEY-----\nhunter2\n-----END EC PRIVATE KEY-----\nb": "a\n[redacted]\nb",
		"a\n-----BEGIN PRIVATE KEY-----\nhunter2":                                     "a\n[redacted]",
		"dial tcp 10.0.0.1:6443: connection refused":                                  "dial tcp 10.0.0.1:6443: connection refused",
		"the token has expired; see https://example.com:8443/help":                    "the token has expired; see https://example.com:8443/help",
	} {
		if got := Redact(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestRedactRemovesTheTokenFromEveryFamilysUserData(t *testing.T) {
	for family := range families {
		if text := Redact(string(mustRender(t, family, fullJoin(t, family)))); strings.Contains(text, "0123456789abcdef") {
			t.Errorf("%s still shows a token:\n%s", family, text)
		}
	}
}

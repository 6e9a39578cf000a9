package cli

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/pausing"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
)

func withHold(claim *karpv1.NodeClaim, h hold.Hold) *karpv1.NodeClaim {
	text, _ := json.Marshal(h)
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, hold.Annotation, string(text))
	return claim
}

func (w *world) pauseFor(length time.Duration) *corev1.ConfigMap {
	return pause.Pause{Until: w.Clock.Now().Add(length), Reason: "rack update"}.ConfigMap()
}

func (w *world) storedPause() *corev1.ConfigMap {
	w.t.Helper()
	stored, err := cluster.ReadPause(w.ctx, w.kube)
	w.must(err)
	return stored
}

func pauseRole() *rbacv1.Role {
	return &rbacv1.Role{ObjectMeta: named("kube-system", cluster.ProviderName+":pause")}
}

func TestPauseAndResumeNeedNoOxideLogin(t *testing.T) {
	w := newWorld(t)
	claim, _, _ := w.karpenterNode("worker")
	booting, _, _ := w.karpenterNode("booting")
	booting.Status.Conditions = nil
	w.add(claim, booting, provider(), pauseRole())
	for _, variable := range []string{"OXIDE_HOST", "OXIDE_TOKEN", "OXIDE_PROJECT"} {
		w.must(os.Unsetenv(variable))
	}
	w.between = func() { w.must(w.kube.Update(w.ctx, withHold(claim, hold.Hold{Reason: hold.Paused}))) }
	end := w.Clock.Now().Add(14 * time.Hour)

	o := w.run("pause", "--for", "14h", "--reason", "rack update").want(exitOK,
		"paused until "+end.UTC().Format(time.RFC3339)+" (in 14h): rack update", "Waits:", "Goes on: launches", "The provider holds 1 node.")
	if got := pause.Parse(w.storedPause()); !got.Until.Equal(end) || o.stderr != "" || w.Rack.Requests().Total() > 0 {
		t.Errorf("stored %+v, with the warnings %q", got, o.stderr)
	}
	shorter := decode[pausing.Result](w.run("pause", "--for", "1h", "-o", "json"))
	if !shorter.Active || !shorter.Previous.Until.Equal(end) || !pause.Parse(w.storedPause()).Until.Before(end) {
		t.Errorf("got %+v", shorter)
	}
	w.run("resume").want(exitOK, "Resumed.")
	if w.run("resume").want(exitOK, "No pause was in effect."); w.storedPause() != nil {
		t.Error("the pause is still stored")
	}
}

func TestPausePrintsAManifestWithNoCluster(t *testing.T) {
	w := newWorld(t)
	w.kube = nil
	const reason = "a: b\n---\nkind: Secret # c"
	var manifest corev1.ConfigMap
	w.must(yaml.UnmarshalStrict([]byte(w.run("pause", "--for=90m", "--dry-run", "--reason", reason).want(exitOK).stdout), &manifest))
	if manifest.Kind != "ConfigMap" || cluster.Name(&manifest) != "kube-system/oxide-pause" || manifest.Data["reason"] != reason ||
		!pause.Parse(&manifest).Until.Equal(w.Clock.Now().Add(90*time.Minute)) {
		t.Errorf("got %+v", manifest)
	}
}

func TestPauseRefusesAWrongCommandLine(t *testing.T) {
	w := newWorld(t)
	for line, want := range map[string]string{
		"pause": "pass --for", "pause --for=-1h": "pass --for", "pause --for=14": "missing unit", "pause --for=2d": `unknown unit "d"`,
		"pause --for=1h -n shop": "whole cluster", "resume -n shop": "whole cluster",
	} {
		w.run(strings.Fields(line)...).want(exitUsage, want)
	}
}

func TestPauseWarnsOfWhatWouldDefeatIt(t *testing.T) {
	w := newWorld(t)
	w.run("pause", "--for=1h").want(exitOK, "warning: this cluster has no provider")
	claim, _, _ := w.karpenterNode("worker")
	leaving, _, _ := w.karpenterNode("leaving")
	leaving.Finalizers = []string{karpv1.TerminationFinalizer}
	w.add(claim, leaving, provider())
	w.must(w.kube.Delete(w.ctx, leaving))
	w.run("pause", "--for=1h").want(exitOK, "warning: kube-system/karpenter-provider-oxide is too old to heed a pause")
	w.run("check").want(exitCheckFailed, "FAIL pause the provider is too old")
	w.add(pauseRole())
	w.run("pause", "--for=1h").want(exitOK, "warning: after 30s the provider has not held worker.", "does not stop the deletion of leaving")
}

func TestPauseAndResumeWarnOfGitOps(t *testing.T) {
	for key, tool := range map[string]string{
		"argocd.argoproj.io/tracking-id": "Argo CD", "kustomize.toolkit.fluxcd.io/name": "Flux", "helm.toolkit.fluxcd.io/name": "Flux",
	} {
		w := newWorld(t)
		stored := w.pauseFor(-time.Hour)
		if stored.Labels = map[string]string{key: "apps"}; tool == "Argo CD" {
			stored.Labels, stored.Annotations = nil, stored.Labels
		}
		w.add(stored)
		w.run("pause", "--for=1h").want(exitOK, "warning: "+tool+" applies the pause's ConfigMap from git, and will undo this")
		w.run("check").want(exitOK, "remove it from git, where "+tool)
		w.run("resume").want(exitOK, "warning: "+tool, "will bring it back")
	}
}

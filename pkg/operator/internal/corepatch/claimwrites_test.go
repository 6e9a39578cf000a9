package corepatch

import (
	"context"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// lastPatch keeps what would have been sent.
type lastPatch struct {
	client.Client
	sent []byte
}

func (l *lastPatch) Patch(_ context.Context, object client.Object, patch client.Patch, _ ...client.PatchOption) (err error) {
	l.sent, err = patch.Data(object)
	return err
}

func TestANodesJoiningTakesFewerWritesAndLosesNone(t *testing.T) {
	writesOf := func(patch func(client.Client) client.Client) (writes int) {
		c := newCore(t, 64, false)
		claim, kube := c.claim(requirement(corev1.LabelInstanceTypeStable, "4-16")), patch(countedWrites(c.kube, &writes))
		must(t, c.kube.Create(c.ctx, claim))
		c.stepLifecycle(kube, claim)
		must(t, c.kube.Get(c.ctx, client.ObjectKeyFromObject(claim), claim))
		must(t, c.kube.Create(c.ctx, nodeOf(claim)))
		c.stepLifecycle(kube, claim)
		must(t, c.kube.Get(c.ctx, client.ObjectKeyFromObject(claim), claim))
		if !claim.StatusConditions().IsTrue(karpv1.ConditionTypeRegistered) {
			t.Errorf("the claim has not registered: %v", claim.Status.Conditions)
		}
		return writes
	}
	if without, with := writesOf(func(kube client.Client) client.Client { return kube }), writesOf(wrap); with >= without {
		t.Errorf("%d writes with the patch and %d without: it misses, or is no longer needed", with, without)
	}
}

func TestWhatIsSentForAPatch(t *testing.T) {
	const status = `{"status": {"nodeName": "n"}}`
	claim := &karpv1.NodeClaim{}
	for name, tc := range map[string]struct {
		object client.Object
		patch  client.Patch
		want   string
	}{
		"status alone is dropped": {claim, mergePatch(status), ""},
		"a lock is still checked": {
			claim, mergePatch(`{"metadata": {"resourceVersion": "7"}, "status": {}}`),
			`{"metadata": {"resourceVersion": "7", "managedFields": [{}]}, "status": {}}`,
		},
		"removals stay removals": {
			claim, mergePatch(`{"metadata": {"finalizers": null, "labels": {"gone": null, "new": "x"}}}`),
			`{"metadata": {"finalizers": null, "labels": {"gone": null, "new": "x"}, "managedFields": [{}]}}`,
		},
		"an empty patch still fetches the claim": {claim, mergePatch(`{}`), stopTracking},
		"other kinds are left alone":             {&corev1.Node{}, mergePatch(status), status},
		"other patch types are left alone":       {claim, client.RawPatch(types.ApplyPatchType, []byte(status)), status},
	} {
		t.Run(name, func(t *testing.T) {
			server := &lastPatch{}
			must(t, claimWriter{server}.Patch(t.Context(), tc.object, tc.patch))
			if string(server.sent) != tc.want && !jsonpatch.Equal(server.sent, []byte(tc.want)) {
				t.Errorf("sent %s, want %s", server.sent, tc.want)
			}
		})
	}
}

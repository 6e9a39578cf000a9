package ownwrites

import (
	"context"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// lagging writes to the server, and reads a copy that moves only when a test says so.
type lagging struct {
	client.Client
	cached *karpv1.NodeClaim
}

func (l *lagging) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if l.cached == nil {
		return apierrors.NewNotFound(metav1.SchemeGroupVersion.WithResource("nodeclaims").GroupResource(), key.Name)
	}
	l.cached.DeepCopyInto(object.(*karpv1.NodeClaim))
	return nil
}

func TestGetGivesTheLaterOfTheCacheAndOurLastWrite(t *testing.T) {
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "first", ResourceVersion: "9"}}
	server := fake.NewClientBuilder().WithStatusSubresource(claim).WithObjects(claim).Build()
	cache := &lagging{Client: server, cached: claim.DeepCopy()}
	c := newClient(cache)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	setNode := func(c client.Client, name string) {
		t.Helper()
		must(c.Status().Patch(t.Context(), claim, client.RawPatch(types.MergePatchType, []byte(`{"status": {"nodeName": "`+name+`"}}`))))
	}
	want := func(node, label string) {
		t.Helper()
		var got karpv1.NodeClaim
		must(c.Get(t.Context(), client.ObjectKey{Name: "a"}, &got))
		if got.Status.NodeName != node || got.Labels["l"] != label {
			t.Errorf("got node %q and label %q, want %q and %q", got.Status.NodeName, got.Labels["l"], node, label)
		}
		clear(got.Labels) // A reader's changes must not reach the next one.
	}

	setNode(c, "ours")
	want("ours", "")
	must(c.Patch(t.Context(), claim, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"l": "set"}}}`))))
	want("ours", "set")
	want("ours", "set")

	setNode(server, "theirs")
	cache.cached = claim.DeepCopy()
	want("theirs", "set")
	if c.written.Len() != 0 {
		t.Error("a write that the cache has is still held")
	}

	stale := claim.DeepCopy()
	setNode(c, "ours again")
	refused := stale.DeepCopy()
	refused.Labels["l"] = "refused"
	if err := c.Patch(t.Context(), refused, client.MergeFromWithOptions(stale, client.MergeFromWithOptimisticLock{})); !apierrors.IsConflict(err) {
		t.Fatalf("got %v, want a conflict", err)
	}
	want("ours again", "set")

	cache.cached = nil
	if err := c.Get(t.Context(), client.ObjectKey{Name: "a"}, claim); !apierrors.IsNotFound(err) {
		t.Errorf("a deleted claim gives %v", err)
	}
	cache.cached = &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "second", ResourceVersion: "1"}}
	want("", "")
}

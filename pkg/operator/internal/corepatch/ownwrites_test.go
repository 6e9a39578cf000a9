package corepatch

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/state/nodepoolhealth"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
)

// lagging writes to the server, and reads a copy that moves only when a test says so.
type lagging struct {
	client.Client
	cache client.Reader
}

func (l *lagging) show(objects ...client.Object) {
	l.cache = fake.NewClientBuilder().WithObjects(objects...).Build()
}

func (l *lagging) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	return l.cache.Get(ctx, key, object, opts...)
}

func (l *lagging) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return l.cache.List(ctx, list, opts...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mergePatch(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

func TestReadsGiveTheLaterOfTheCacheAndOurLastWrite(t *testing.T) {
	t.Run("NodeClaim", func(t *testing.T) {
		checkReads(t, &karpv1.NodeClaimList{}, "nodeName", func(c *karpv1.NodeClaim) string { return c.Status.NodeName })
	})
	t.Run("Node", func(t *testing.T) {
		checkReads(t, &corev1.NodeList{}, "phase", func(n *corev1.Node) string { return string(n.Status.Phase) })
	})
}

type pointerTo[T any] interface {
	*T
	client.Object
	DeepCopy() *T
}

func checkReads[T any, P pointerTo[T]](t *testing.T, list client.ObjectList, statusField string, statusOf func(P) string) {
	named := func(uid types.UID, version string) P {
		object := P(new(T))
		object.SetName("a")
		object.SetUID(uid)
		object.SetResourceVersion(version)
		return object
	}
	object, key := named("first", "9"), client.ObjectKey{Name: "a"}
	server := fake.NewClientBuilder().WithStatusSubresource(object).WithObjects(object).Build()
	cache := &lagging{Client: server}
	cache.show(object)
	c := readOwnWrites(cache)
	setStatus := func(c client.Client, value string) {
		t.Helper()
		must(t, c.Status().Patch(t.Context(), object, mergePatch(`{"status": {"`+statusField+`": "`+value+`"}}`)))
	}
	want := func(status, label string) {
		t.Helper()
		must(t, c.List(t.Context(), list))
		listed, err := meta.ExtractList(list)
		must(t, err)
		single := P(new(T))
		must(t, c.Get(t.Context(), key, single))
		for how, got := range map[string]P{"List": listed[0].(P), "Get": single} {
			if statusOf(got) != status || got.GetLabels()["l"] != label {
				t.Errorf("%s gives status %q and label %q, want %q and %q", how, statusOf(got), got.GetLabels()["l"], status, label)
			}
			clear(got.GetLabels()) // A reader's changes must not reach the next one.
		}
	}
	wantNothingHeld := func(what string) {
		t.Helper()
		if c.replies.Len() != 0 {
			t.Errorf("%s is still held", what)
		}
	}

	setStatus(c, "ours")
	want("ours", "")
	must(t, c.Patch(t.Context(), object, mergePatch(`{"metadata": {"labels": {"l": "set"}}}`)))
	want("ours", "set")
	want("ours", "set")

	setStatus(server, "theirs")
	cache.show(object)
	want("theirs", "set")
	wantNothingHeld("a write that the cache has")

	stale := P(object.DeepCopy())
	setStatus(c, "ours again")
	refused := P(stale.DeepCopy())
	refused.SetLabels(map[string]string{"l": "refused"})
	if err := c.Patch(t.Context(), refused, client.MergeFromWithOptions(stale, client.MergeFromWithOptimisticLock{})); !apierrors.IsConflict(err) {
		t.Fatalf("got %v, want a conflict", err)
	}
	want("ours again", "set")

	cache.show(named("second", "1"))
	want("", "")

	setStatus(c, "last")
	cache.show()
	must(t, c.List(t.Context(), list))
	if err := c.Get(t.Context(), key, object); !apierrors.IsNotFound(err) || meta.LenList(list) != 0 {
		t.Errorf("a deleted object gives %v and a list of %d", err, meta.LenList(list))
	}
	wantNothingHeld("a write to a deleted object")
}

// countedWrites counts the patches that reach the API server, of the object and of its status.
func countedWrites(server client.WithWatch, count *int) client.Client {
	return interceptor.NewClient(server, interceptor.Funcs{
		Patch: func(ctx context.Context, next client.WithWatch, object client.Object, patch client.Patch, opts ...client.PatchOption) error {
			*count++
			return next.Patch(ctx, object, patch, opts...)
		},
		SubResourcePatch: func(ctx context.Context, next client.Client, name string, object client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
			*count++
			return next.SubResource(name).Patch(ctx, object, patch, opts...)
		},
	})
}

// stepLifecycle runs one pass of Karpenter's controller of NodeClaims, which reads the claim as it does in the program.
func (c *core) stepLifecycle(kube client.Client, claim *karpv1.NodeClaim) {
	controller := lifecycle.NewController(c.Clock, kube, c.provider, &kubetest.Recorder{}, c.cluster, nodepoolhealth.NewState(), nil)
	_, err := reconcile.AsReconciler(kube, controller).Reconcile(c.ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(claim)})
	must(c.t, err)
}

func TestALaunchIsNotWrittenAgainWhileTheCacheLags(t *testing.T) {
	writesOnce := func(patch func(client.Client) client.Client) bool {
		c := newCore(t, 64, false)
		claim, writes := c.claim(requirement(corev1.LabelInstanceTypeStable, "4-16")), 0
		must(t, c.kube.Create(c.ctx, claim))
		kube := patch(&lagging{Client: countedWrites(c.kube, &writes), cache: newClient(claim.DeepCopy())})
		c.stepLifecycle(kube, claim)
		first := writes
		c.stepLifecycle(kube, claim)
		return first > 0 && writes == first
	}
	wantPatchToMatter(t, writesOnce(func(kube client.Client) client.Client { return kube }), writesOnce(wrap))
}

func TestALateReplyDoesNotUndoANewerOne(t *testing.T) {
	at := func(version string) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: version}}
	}
	c, cached := readOwnWrites(nil), at("8")
	must(t, c.remember(at("10"), nil))
	must(t, c.remember(at("9"), nil))
	if c.freshen(cached); cached.ResourceVersion != "10" {
		t.Errorf("got version %s, want 10", cached.ResourceVersion)
	}
}

func TestAListLeavesOutWhatHasLostTheSelectedLabel(t *testing.T) {
	labelled := func(name string) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "1", Labels: map[string]string{"held": ""}}}
	}
	cache := &lagging{Client: fake.NewClientBuilder().WithObjects(labelled("a"), labelled("b")).Build()}
	cache.show(labelled("a"), labelled("b"))
	c := wrap(cache)
	must(t, c.Patch(t.Context(), labelled("a"), mergePatch(`{"metadata": {"labels": null}}`)))

	var nodes corev1.NodeList
	must(t, c.List(t.Context(), &nodes, client.HasLabels{"held"}))
	if len(nodes.Items) != 1 || nodes.Items[0].Name != "b" {
		t.Errorf("got %v, want only b", nodes.Items)
	}
}

func TestADroppedPatchIsNotReadBack(t *testing.T) {
	cache := &lagging{}
	cache.show(&karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: "1"}})
	c, stored := wrap(cache), &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: "2"}}
	claim := stored.DeepCopy()
	claim.Status.NodeName = "unsaved"
	must(t, c.Patch(t.Context(), claim, client.MergeFrom(stored)))

	must(t, c.Get(t.Context(), client.ObjectKey{Name: "a"}, claim))
	if claim.Status.NodeName != "" {
		t.Errorf("read back %q, which was never written", claim.Status.NodeName)
	}
}

package keptdisks_test

import (
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/keptdisks"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

func TestADiskKeepsItsFirstEntryUntilItIsForgotten(t *testing.T) {
	ctx, kube := t.Context(), kubetest.NewClient()
	first := keptdisks.Disk{Name: "data0", Node: "node", NodeClaim: "claim", NodePool: "pool", Since: time.Unix(1e9, 0).UTC()}
	oxidetest.Must(t, keptdisks.Add(ctx, kube, kube, keptdisks.Set{"a": first, "b": first}))
	oxidetest.Must(t, keptdisks.Add(ctx, kube, kube, keptdisks.Set{"a": {Name: "later"}}))
	oxidetest.Must(t, keptdisks.Forget(ctx, kube, kube, "b"))
	got, err := keptdisks.Read(ctx, kube)
	if want := (keptdisks.Set{"a": first}); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestAnEntryMadeByHandKeepsADisk(t *testing.T) {
	if !keptdisks.Parse(&corev1.ConfigMap{Data: map[string]string{"a": "mine"}}).Has("a") {
		t.Error("the disk is not kept")
	}
}

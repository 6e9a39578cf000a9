package guest

import (
	"math"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func TestMemoryIsWithinAFewMiBOfRealGuests(t *testing.T) {
	for _, measured := range []struct {
		cpus     int
		gib, mib rack.Bytes
	}{{1, 1, 956}, {10, 5, 4909}, {2, 8, 7936}, {16, 8, 7931}, {2, 32, 32092}, {56, 32, 32071}, {2, 64, 64300}} {
		instance := rack.Instance{CPUs: measured.cpus, Memory: measured.gib * rack.GiB, Image: rack.Image{MemoryLoss: 200 * rack.MiB}}
		capacity := new(kubeletConfig).capacity(instance)
		if got := float64(capacity.Memory().Value()) / float64(rack.MiB); math.Abs(got+200-float64(measured.mib)) > 4 {
			t.Errorf("%+v less the image's 200 MiB: got %.0f MiB", measured, got)
		}
	}
}

func TestAllocatableLosesReservationsAndHardThresholds(t *testing.T) {
	for name, test := range map[string]struct {
		flags               []string
		milliCPU, memoryMiB int64
		storageShare        float64
	}{
		"defaults":          {nil, 0, 100, 0.1},
		"both reservations": {[]string{"kube-reserved=cpu=80m,memory=1Gi", "system-reserved=cpu=20m"}, 100, 1124, 0.1},
		"one threshold":     {[]string{"eviction-hard=memory.available<500Mi"}, 0, 500, 0},
	} {
		config := &kubeletConfig{}
		if err := config.setFlags(test.flags); err != nil {
			t.Fatal(err)
		}
		capacity := config.capacity(newInstance(""))
		left := config.allocatable(capacity)
		share := 1 - left.StorageEphemeral().AsApproximateFloat64()/capacity.StorageEphemeral().AsApproximateFloat64()
		if capacity.Cpu().MilliValue()-left.Cpu().MilliValue() != test.milliCPU ||
			capacity.Memory().Value()-left.Memory().Value() != test.memoryMiB<<20 || math.Abs(share-test.storageShare) > 1e-6 {
			t.Errorf("%s: %v of %v is allocatable", name, left, capacity)
		}
	}
}

func TestImageMakesItsNodeDiffer(t *testing.T) {
	usual, odd := newInstance(""), newInstance("")
	odd.Image.StorageLoss, odd.Image.HugePages = 2*rack.GiB, 512*rack.MiB
	odd.Image.KubeletArgs = "--max-pods=30 --system-reserved=cpu=1 --node-labels=own=1 --register-with-taints=own:NoSchedule"
	config := &kubeletConfig{}
	if err := config.setFlags([]string{"max-pods=110", "node-labels=given=1", "register-with-taints=given:NoSchedule"}); err != nil {
		t.Fatal(err)
	}
	want := newNode(config, usual, "").Status
	if err := config.addImageFlags(odd.Image); err != nil {
		t.Fatal(err)
	}
	node := newNode(config, odd, "")
	got := node.Status.Allocatable
	if got.Pods().Value() != 30 || want.Allocatable.Cpu().Value()-got.Cpu().Value() != 1 ||
		want.Allocatable.Memory().Value()-got.Memory().Value() != 512<<20 || got.Name(hugePages, "").Value() != 512<<20 ||
		want.Capacity.StorageEphemeral().Value()-node.Status.Capacity.StorageEphemeral().Value() != 2<<30 {
		t.Errorf("the node has %v, and a usual one %v", node.Status, want)
	}
	if node.Labels["given"]+node.Labels["own"] != "11" || len(node.Spec.Taints) != 2 {
		t.Errorf("labels %v, taints %v", node.Labels, node.Spec.Taints)
	}
}

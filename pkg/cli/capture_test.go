package cli

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
)

func (w *world) captured(args ...string) rack.Config {
	w.t.Helper()
	config, err := rack.LoadConfig(w.write("rack.yaml", w.run(append([]string{"capture"}, args...)...).want(exitOK).stdout))
	w.must(err)
	return config
}

func TestACapturedRackIsTheRealOneWithoutKarpentersNodes(t *testing.T) {
	w := newWorld(t, smallQuota, func(c *rack.Config) {
		c.Silo, c.Project, c.Roles.FleetViewer = "east", "k8s", true
		c.Sleds = []rack.SledGroup{{Count: 3, CPUs: 64}, {Count: 2, CPUs: 192}}
		c.Images = append(c.Images, rack.Image{Name: "custom", Scope: "project", OS: "no: #1\n", Version: "1.10"})
		c.Snapshots = []rack.Snapshot{{Name: "data", Size: 20 * rack.GiB}}
		c.Subnets = append(c.Subnets, rack.Subnet{VPC: "prod", Name: "nodes", IPv4: "10.1.0.0/22"})
		c.Pools = append(c.Pools, rack.Pool{Name: "public", CIDR: "203.0.113.0/24"}, rack.Pool{Name: "six", IPVersion: "v6", Default: true})
		c.SSHKeys, c.Groups = []rack.SSHKey{{Name: "ops"}}, []rack.Group{{Name: "apart", Policy: "fail"}}
		c.FloatingIPs = []rack.Address{{Name: "www", IP: "203.0.113.7"}}
		c.SubnetPools = append(c.SubnetPools, rack.SubnetPool{Name: "edge", CIDR: "192.0.2.0/24"})
		c.ExternalSubnets = []rack.ExternalSubnetSpec{{Name: "lab", Subnet: "192.0.2.16/28"}}
	})
	cp := w.fixedNode(rack.InstanceSpec{Name: "cp", CPUs: 4, Memory: 16 * rack.GiB, BootDisk: 50 * rack.GiB, Subnet: "prod/nodes"})
	cp.Labels = map[string]string{"node-role.kubernetes.io/control-plane": "", corev1.LabelHostname: "cp", corev1.LabelTopologyZone: "east"}
	cp.Spec.Taints = []corev1.Taint{{Key: "dedicated", Value: "infra", Effect: "NoSchedule"}, {Key: corev1.TaintNodeUnschedulable, Effect: "NoSchedule"}}
	w.machine("another-cluster", "theirs")
	before := w.Rack.State()
	_, worker, instance := w.karpenterNode("worker")
	w.address("web", markOf(clusterID, ownership.Service, "web").String(), instance.ID)
	w.routedAddress("dns", markOf(clusterID, ownership.Service, "dns").String(), instance.ID)
	w.add(cp, worker)

	config := w.captured()
	after := racktest.New(t, config, w.Clock).State()
	for what, diff := range map[string]string{
		"quota":        cmp.Diff(before.Quota, after.Quota),
		"use":          cmp.Diff(before.Used, after.Used),
		"images":       cmp.Diff(before.Images, after.Images),
		"groups":       cmp.Diff(before.Groups, after.Groups),
		"names":        cmp.Diff([]string{"east", "k8s", "ops", "10.1.0.0/22"}, []string{config.Silo, config.Project, config.SSHKeys[0].Name, config.Subnets[1].IPv4}),
		"sleds":        cmp.Diff(len(before.Sleds), len(after.Sleds)),
		"addresses":    cmp.Diff([]rack.Address{{Name: "www", IP: "203.0.113.7"}}, config.FloatingIPs),
		"subnets":      cmp.Diff([]rack.ExternalSubnetSpec{{Name: "lab", Subnet: "192.0.2.16/28"}}, config.ExternalSubnets),
		"subnet pools": cmp.Diff(3, len(config.SubnetPools)),
		"JSON's rack":  cmp.Diff(config, w.captured("-o", "json")),
		"fixed nodes": cmp.Diff([]rack.FixedNode{{
			Name: "cp", CPUs: 4, Memory: 16 * rack.GiB, BootDisk: 50 * rack.GiB, Subnet: "prod/nodes",
			Labels: map[string]string{"node-role.kubernetes.io/control-plane": ""},
			Taints: []rack.Taint{{Key: "dedicated", Value: "infra", Effect: "NoSchedule"}},
		}}, config.FixedNodes),
	} {
		if diff != "" {
			t.Errorf("%s: %s", what, diff)
		}
	}
}

func TestCaptureInventsNothingThatTheProjectLacks(t *testing.T) {
	config := newWorld(t, func(c *rack.Config) { c.Images, c.Pools, c.SubnetPools = nil, nil, nil }).captured()
	if len(config.Images)+len(config.Pools)+len(config.SubnetPools) > 0 {
		t.Errorf("got images %v and pools %v and %v", config.Images, config.Pools, config.SubnetPools)
	}
}

func TestCaptureWorksWithoutAClusterOnlyWhenAsked(t *testing.T) {
	w := newWorld(t)
	w.machine(clusterID, "worker")
	w.kube = nil
	w.run("capture").want(exitError, "pass --no-cluster")
	w.run("capture", "--no-cluster").want(exitOK, "may not read the sleds")
	if got := w.captured("--no-cluster").OtherUsage.CPUs; got != 2 {
		t.Errorf("others use %d vCPUs, want 2", got)
	}
}

package scenario

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const keptDisksName = "oxide-kept-disks"

// conclude writes down the final state, and only then tears the cluster down to look for leaks.
func (r *run) conclude(ctx context.Context, settled bool) (*report.Report, error) {
	t := r.timeline
	result := r.Inputs()
	result.Duration, result.Peak, result.Final = t.latest.At, t.peak, t.latest.Figures
	result.LongestWait, result.Launched = report.ToSeconds(t.longestWait), len(t.launched)
	result.Addresses, result.Steps, result.Samples = t.addresses.all, t.steps, t.allSamples()
	result.NodesDown, result.WorkloadsDown, result.DataDisks = t.nodes.worstFirst(), t.workloads.worstFirst(), t.disks.sorted()
	result.Switch, result.Volumes = t.switchUse.used(), t.volumes.sorted()
	result.Shapes, result.Requests = shapes(r.view.rack.Instances), byOperation(r.cluster.Rack.Requests())
	result.Assumptions = append(result.Assumptions, allocatables(r.view.nodes.Items)...)
	if version, err := r.cluster.Clientset.Discovery().ServerVersion(); err == nil {
		result.Assumptions = append(result.Assumptions, "The control plane is Kubernetes "+version.GitVersion+", with its default scheduler.")
	}
	diagnosis, err := diagnose(ctx, r.cluster.Client, r.view)
	if err != nil {
		return nil, err
	}
	result.Pending, result.Warnings = diagnosis.explain(t.waiting), diagnosis.warnings()

	o := t.outcome()
	if r.Expect.NothingLeaked {
		if o.leaks, err = r.tearDown(ctx); err != nil {
			return nil, err
		}
		result.Volumes = withLosses(result.Volumes, t.volumes.sorted())
	}
	result.Checks = slices.Concat(r.Expect.orDefault().judge(o), t.volumes.checks(), t.switchUse.overflows())
	if !settled {
		result.Checks = append(result.Checks, report.Check{Name: "timeout", Want: r.Timeout.String(), Got: "the steps were not done, or the cluster never settled"})
	}
	result.Passed = !slices.ContainsFunc(result.Checks, func(check report.Check) bool { return !check.Met })
	return result, nil
}

// withLosses adds to the volumes as the run left them only what the teardown has lost.
func withLosses(final, tornDown report.Volumes) report.Volumes {
	for _, lost := range tornDown.With(report.DiskLost) {
		if i := slices.IndexFunc(final, func(v report.Volume) bool { return v.Name == lost.Name }); i >= 0 {
			final[i].Fate, final[i].LostAt, final[i].Cause = lost.Fate, lost.LostAt, lost.Cause
		}
	}
	return final
}

// tearDown deletes the workloads, Services and NodePools, and returns what the rack does not get back.
func (r *run) tearDown(ctx context.Context) ([]string, error) {
	r.say("> delete everything, to look for leaks")
	sim := r.cluster.Rack
	sim.ClearFaults()
	for i := range r.view.rack.Sleds {
		if err := sim.RestoreSled(i); err != nil {
			return nil, err
		}
	}
	for _, object := range slices.Backward(r.applied) {
		if object.GetKind() == "Namespace" {
			continue
		}
		if err := r.delete(ctx, object); err != nil {
			return nil, fmt.Errorf("deleting %s: %w", object, err)
		}
	}
	// Patience is for each object to go, however many there are. A minute is the least that a drain may need.
	var left []string
	for lastChange := r.elapsed(); r.elapsed()-lastChange < max(r.patience(), time.Minute); {
		if err := r.poll(ctx); err != nil {
			return nil, err
		}
		r.timeline.volumes.record(report.ToSeconds(r.elapsed()), r.view)
		now := r.leaks(ctx)
		if len(now) == 0 {
			return nil, nil
		} else if left == nil || len(now) < len(left) {
			left, lastChange = now, r.elapsed()
		}
	}
	return r.leaks(ctx), nil
}

// leaks leaves out what is kept on purpose: the addresses of Services that ask for it, the disks that the provider
// has listed for a person to delete, and those of volumes that have a claim or the policy Retain.
func (r *run) leaks(ctx context.Context) []string {
	left := r.cluster.Rack.Leftovers()
	var kept corev1.ConfigMap
	// Without the list, every disk counts as leaked.
	_ = r.cluster.Client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: keptDisksName}, &kept)
	for _, disk := range r.view.rack.Disks {
		volume := r.timeline.volumes[disk.ID]
		if _, listed := kept.Data[disk.ID]; listed || volume != nil && volume.owed {
			left = slices.DeleteFunc(left, func(name string) bool { return name == "disk "+disk.Name })
		}
	}
	for _, address := range r.view.rack.FloatingIPs {
		if r.timeline.addresses.kept[address.IP] {
			left = slices.DeleteFunc(left, func(name string) bool { return name == "floating-ip "+address.Name })
		}
	}
	for _, subnet := range r.view.rack.ExternalSubnets {
		if r.timeline.addresses.kept[subnet.Subnet.Addr()] {
			left = slices.DeleteFunc(left, func(name string) bool { return name == "external-subnet "+subnet.Name })
		}
	}
	for _, service := range r.view.services.Items {
		if isCompanion(&service) {
			left = append(left, "companion "+service.Namespace+"/"+service.Name+" (in the cluster)")
		}
	}
	return left
}

func shapeOf(instance rack.Instance) string {
	return fmt.Sprintf("%d-%d", instance.CPUs, instance.Memory/rack.GiB)
}

func shapes(instances []rack.Instance) []report.Count {
	counts := map[string]int{}
	for _, instance := range instances {
		counts[shapeOf(instance)]++
	}
	return largestFirst(counts)
}

func byOperation(requests rack.Requests) []report.Count {
	counts := map[string]int{}
	for _, kind := range requests {
		counts[kind.Operation] += kind.Count
	}
	return largestFirst(counts)
}

func largestFirst(counts map[string]int) []report.Count {
	var sorted []report.Count
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		sorted = append(sorted, report.Count{Name: name, Count: counts[name]})
	}
	slices.SortStableFunc(sorted, func(a, b report.Count) int { return cmp.Compare(b.Count, a.Count) })
	return sorted
}

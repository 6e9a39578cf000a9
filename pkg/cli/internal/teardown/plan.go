// Package teardown gives the rack back all that one cluster holds.
//
// Destroying a cluster frees nothing that its controllers made on the rack, and while they run they make again whatever
// is deleted there. So it first deletes the owners in the cluster, and lets the controllers do the work. It deletes on the
// rack only what is then left: things whose mark, read just before, names this cluster and does not say keep.
package teardown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// ErrRefused marks a teardown that was not begun, so that nothing has changed.
var ErrRefused = errors.New("nothing was deleted")

// Refuse gives a reason not to begin.
func Refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}

// Plan is what a teardown would do.
type Plan struct {
	ClusterID string `json:"clusterID"`
	Project   string `json:"project"`
	Host      string `json:"host"`
	Delete    []Item `json:"delete"`
	Stay      []Item `json:"stay"`
}

// Plan looks at the cluster and the rack.
func (t *Teardown) Plan(ctx context.Context) (Plan, error) {
	now, err := t.readSnapshot(ctx)
	if err != nil {
		return Plan{}, err
	}
	identity, err := t.Rack.Identity(ctx)
	if err != nil {
		return Plan{}, err
	}
	if now.Clone.Active(t.ClusterID, t.Clock.Now()) {
		return Plan{}, Refuse("the other cluster may be using what this would delete. %s", now.Clone.Message())
	}
	plan := Plan{ClusterID: t.ClusterID, Project: identity.Project.Name, Host: t.Rack.Host(), Delete: []Item{}, Stay: []Item{}}
	objects := now.objects()
	plan.Delete = append(plan.Delete, objects...)
	goes, kept := t.resources(now)
	for _, item := range slices.Concat(now.inherited(), goes) {
		owned := len(now.owners(item.mark)) > 0 || slices.ContainsFunc(objects, func(object Item) bool { return object.ID == string(item.mark.UID) })
		if t.Kube != nil && !owned {
			item.Owner += " (not in the cluster)"
		}
		switch why := t.whyKept(now, item, goes); {
		case item.Kind == Address && now.asksToKeep(item.mark):
			kept = append(kept, item)
		case why != "" && !t.DeleteKeptDisks:
			plan.Stay = append(plan.Stay, item.because(why+"; --delete-kept-disks deletes it"))
		default:
			plan.Delete = append(plan.Delete, item)
		}
	}
	planVolumes(t, now, &plan)
	if now.StoredPause != nil {
		plan.Delete = append(plan.Delete, objectItem(Pause, now.StoredPause))
	}
	for _, item := range kept {
		plan.Stay = append(plan.Stay, item.because("kept by "+string(servicespec.KeepFloatingIP)))
	}
	borrowers, err := readBorrowers(ctx, t.Kube)
	if err != nil {
		return Plan{}, err
	}
	plan.leaveOthers(now, borrowers)
	return plan, nil
}

// leaveOthers lists what the cluster uses but does not own.
func (p *Plan) leaveOthers(now snapshot, borrowers map[string]string) {
	for _, item := range now.borrowed(borrowers) {
		if !p.keeps(item) {
			p.Stay = append(p.Stay, item)
		}
	}
	for i := range now.foreign {
		p.Stay = append(p.Stay, objectItem(Service, &now.foreign[i]).because("not served by the CCM"))
	}
}

// resources leaves out volumes and snapshots, and the probes for a clone while the controllers that make and remove them still run.
func (t *Teardown) resources(now snapshot) (goes, kept []Item) {
	goes, kept = resourcesOf(now.inventory, t.ClusterID)
	return slices.DeleteFunc(goes, func(item Item) bool {
		return item.Kind.isVolumeData() || t.Kube != nil && item.mark.Kind == ownership.Probe
	}), kept
}

// DataLoss says what is lost for good, or returns "".
func (p Plan) DataLoss() string {
	var names []string
	for _, item := range p.Delete {
		if item.Data {
			names = append(names, item.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("This deletes %s and all the data there, local PersistentVolumes included: %s.", output.Count(len(names), "data disk"), output.Some(names))
}

func (p Plan) keeps(item Item) bool {
	return slices.ContainsFunc(p.Stay, func(stays Item) bool { return stays.key() == item.key() })
}

// CheckIdle refuses a plan for a cluster that is said to be gone but shows signs of life.
func (p Plan) CheckIdle() error {
	var names []string
	for _, item := range p.Delete {
		if item.InUse {
			names = append(names, string(item.Kind)+" "+item.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return Refuse("cluster %s may be alive, as it has running instances or addresses on them (%s). If it is really gone, pass --force",
		p.ClusterID, output.Some(names))
}

// snapshot is the cluster and the rack at one moment.
type snapshot struct {
	cluster.Owners
	cluster.Safeguards
	inventory project.Inventory
	// foreign are the LoadBalancer Services that are not among the owners, as something else serves them.
	foreign    []corev1.Service
	companions []corev1.Service
	volumes    []corev1.PersistentVolume
}

// readSnapshot reads the owners first: whatever they go on to make on the rack is then seen while they still are.
func (t *Teardown) readSnapshot(ctx context.Context) (now snapshot, err error) {
	if t.Kube != nil {
		if now.Owners, err = cluster.ReadOwners(ctx, t.Kube); err != nil {
			return snapshot{}, err
		}
		if now.Safeguards, err = cluster.ReadSafeguards(ctx, t.Kube); err != nil {
			return snapshot{}, err
		}
		if now.volumes, err = readVolumes(ctx, t.Kube); err != nil {
			return snapshot{}, err
		}
		if now.companions, err = readCompanions(ctx, t.Kube); err != nil {
			return snapshot{}, err
		}
	}
	if now.inventory, err = project.ReadInventory(ctx, t.Rack); err != nil {
		return snapshot{}, err
	}
	addresses := now.inventory.Addresses()
	isServed := func(service corev1.Service) bool { return t.serves(&service, addresses) }
	now.foreign = slices.DeleteFunc(slices.Clone(now.Services), isServed)
	now.Services = slices.DeleteFunc(now.Services, func(service corev1.Service) bool { return !isServed(service) })
	return now, nil
}

// serves asks for a sign that a Service is the CCM's. Without it, a kubeconfig that points at another cloud's
// cluster would cost that cluster all its load balancers.
func (t *Teardown) serves(service *corev1.Service, addresses []project.Address) bool {
	return meta.FindStatusCondition(service.Status.Conditions, servicespec.ReadyCondition) != nil ||
		(t.HasCCM && len(service.Status.LoadBalancer.Ingress) == 0) ||
		slices.ContainsFunc(addresses, func(address project.Address) bool { return cluster.UsesAddress(service, address, t.ClusterID) })
}

func (s snapshot) objects() []Item {
	var items []Item
	for i := range s.Services {
		items = append(items, objectItem(Service, &s.Services[i]))
	}
	for i := range s.companions {
		item := objectItem(Companion, &s.companions[i])
		item.Owner = string(Service) + " " + s.companions[i].Namespace + "/" + s.companions[i].Labels[servicespec.CompanionOf]
		items = append(items, item)
	}
	for i := range s.NodePools {
		items = append(items, objectItem(NodePool, &s.NodePools[i]))
	}
	for i := range s.NodeClaims {
		item := objectItem(NodeClaim, &s.NodeClaims[i])
		if node := s.NodeClaims[i].Status.NodeName; node != "" {
			item.Detail = "Node " + node
		}
		items = append(items, item)
	}
	return items
}

func objectItem(kind Kind, object client.Object) Item {
	return Item{Kind: kind, Name: cluster.Name(object), ID: string(object.GetUID())}
}

// owners returns the Services that a mark names: several, if they share an address.
func (s snapshot) owners(mark ownership.Mark) []corev1.Service {
	return slices.DeleteFunc(slices.Clone(s.Services), func(service corev1.Service) bool { return !servicespec.IsOwner(&service, mark) })
}

// asksToKeep covers a Service whose wish the CCM has not yet written into the mark.
func (s snapshot) asksToKeep(mark ownership.Mark) bool {
	return slices.ContainsFunc(s.owners(mark), func(service corev1.Service) bool {
		wanted, _ := servicespec.Parse(&service) // A mistake in another setting does not undo this one.
		return wanted.Keep
	})
}

// inherited lists the addresses from Oxide's own CCM that have no mark yet. A CCM frees them; the sweep never does.
func (s snapshot) inherited() []Item {
	var items []Item
	for _, address := range s.inventory.Addresses() {
		_, marked := ownership.ParseMark(address.Description)
		i := slices.IndexFunc(s.Services, func(service corev1.Service) bool {
			return cluster.HasAddress(&service, address) && !cluster.IsBorrowed(&service, address)
		})
		if !marked && i >= 0 {
			item := addressItem(s.inventory, address)
			item.Owner, item.mark.UID = string(Service)+" "+cluster.Name(&s.Services[i]), s.Services[i].UID
			items = append(items, item)
		}
	}
	return items
}

// borrowed may list an address more than once. The first reason is the best.
func (s snapshot) borrowed(borrowers map[string]string) []Item {
	var items []Item
	for _, address := range s.inventory.Addresses() {
		for i := range s.Services {
			if service := &s.Services[i]; cluster.IsBorrowed(service, address) {
				items = append(items, addressItem(s.inventory, address).because("borrowed by Service "+cluster.Name(service)))
			}
		}
		name := borrowers[address.ID]
		if name != "" && address.InstanceID != "" && !slices.ContainsFunc(s.Services, func(service corev1.Service) bool { return cluster.Name(&service) == name }) {
			items = append(items, addressItem(s.inventory, address).because("borrowed by Service "+name+", which is gone; the CCM detaches it after its grace period"))
		}
	}
	return items
}

// isDataDisk goes by the name, which is all that the rack has.
func (i Item) isDataDisk() bool { return i.Kind == Disk && i.Name != i.mark.BootDiskName() }

// whyKept says why a disk needs a flag of its own to be deleted, or returns "".
func (t *Teardown) whyKept(now snapshot, disk Item, resources []Item) string {
	if origin, kept := now.Kept[disk.ID]; kept {
		return "kept from node " + cmp.Or(origin.Node, disk.mark.Name)
	}
	// The record went with the cluster. A kept disk is then known by having no instance. It may be a boot disk with a volume on it.
	if t.Kube == nil && disk.Kind == Disk && !slices.ContainsFunc(resources, func(other Item) bool { return other.mark.UID == disk.mark.UID && other.Kind == Instance }) {
		return "has outlived its node"
	}
	return ""
}

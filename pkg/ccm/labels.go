package ccm

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// The labels of Nodes.
const (
	labelProject = "k8s.oxide/project"
	// labelCPUPlatform is the provider's label too, with the same values.
	labelCPUPlatform = "karpenter.k8s.oxide/cpu-platform"
	labelSled        = "topology.k8s.oxide/sled"
)

const (
	labelInterval = 10 * time.Second
	// Reading the sleds takes two requests for each. They are read this often to follow migrations,
	// and sooner when an instance has started.
	sledMaxAge = 15 * time.Minute
	sledMinAge = time.Minute
)

// instanceLabels are the labels that any token can find out.
func instanceLabels(identity oxide.Identity, instance oxide.Instance) map[string]string {
	wanted := map[string]string{}
	if instance.CPUPlatform != "" {
		wanted[labelCPUPlatform] = string(instance.CPUPlatform)
	}
	if instance.ProjectID == identity.Project.ID {
		wanted[labelProject] = identity.Project.Name
	}
	return wanted
}

// labeller keeps the labels of Nodes current, whoever initialised them.
type labeller struct {
	kube      kubernetes.Interface
	nodes     coreinformers.NodeInformer
	synced    cache.InformerSynced
	inventory *inventory.Inventory
	clock     clock.Clock

	// sleds holds the sled of each placed instance, by ID. It is nil if the token may not read that.
	sleds  map[string]string
	readAt time.Time
	// seen holds when each instance had last changed state, as of that read.
	seen map[string]time.Time
}

func newLabeller(kube kubernetes.Interface, nodes coreinformers.NodeInformer, inv *inventory.Inventory, clk clock.Clock) *labeller {
	return &labeller{kube: kube, nodes: nodes, synced: nodes.Informer().HasSynced, inventory: inv, clock: clk}
}

func (l *labeller) run(ctx context.Context) {
	for cache.WaitForCacheSync(ctx.Done(), l.synced) {
		if err := l.sync(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Labelling Nodes")
		}
		select {
		case <-ctx.Done():
			return
		case <-l.clock.After(labelInterval):
		}
	}
}

func (l *labeller) sync(ctx context.Context) error {
	members, err := l.members(ctx)
	if err != nil || len(members) == 0 {
		return err
	}
	identity, err := l.inventory.Client.Identity(ctx)
	if err != nil {
		return err
	}
	errs := []error{l.readSleds(ctx, members)}
	for node, instance := range members {
		wanted := instanceLabels(identity, instance)
		if sled := l.sleds[instance.ID]; sled != "" {
			wanted[labelSled] = sled
		}
		errs = append(errs, l.label(ctx, node, wanted))
	}
	return errors.Join(errs...)
}

// members returns the initialised Nodes that are instances of the project.
func (l *labeller) members(ctx context.Context) (map[*corev1.Node]oxide.Instance, error) {
	nodes, err := l.nodes.Lister().List(labels.Everything())
	if err != nil || len(nodes) == 0 {
		return nil, err
	}
	if _, err := l.inventory.Instances.Select(ctx, metadataMaxAge, func(oxide.Instance) bool { return false }); err != nil {
		return nil, err
	}
	members := make(map[*corev1.Node]oxide.Instance, len(nodes))
	for _, node := range nodes {
		id, _ := ownership.InstanceID(node.Spec.ProviderID)
		if instance, found := l.inventory.Instances.Peek(id); found && !isUninitialised(node) && node.DeletionTimestamp == nil {
			members[node] = instance
		}
	}
	return members, nil
}

func (l *labeller) readSleds(ctx context.Context, members map[*corev1.Node]oxide.Instance) error {
	started := false
	for _, instance := range members {
		started = started || (instance.State == oxide.Running && !l.seen[instance.ID].Equal(instance.StateChanged))
	}
	if age := l.clock.Since(l.readAt); age < sledMinAge || (age < sledMaxAge && (l.sleds == nil || !started)) {
		return nil
	}
	l.readAt = l.clock.Now()
	seen := map[string]time.Time{}
	for _, instance := range l.inventory.Instances.Cached(func(oxide.Instance) bool { return true }) {
		seen[instance.ID] = instance.StateChanged
	}
	sleds, err := placedInstances(ctx, l.inventory.Client)
	if err != nil {
		// Try again after the shorter wait.
		l.readAt = l.readAt.Add(sledMinAge - sledMaxAge)
		return err
	}
	l.sleds, l.seen = sleds, seen
	return nil
}

func placedInstances(ctx context.Context, client *oxide.Client) (map[string]string, error) {
	user, err := client.CurrentUserView(ctx)
	if err != nil || !user.FleetViewer {
		return nil, err
	}
	sleds, err := client.SledList(ctx)
	if err != nil {
		return nil, err
	}
	placed := map[string]string{}
	for _, sled := range sleds {
		instances, err := client.SledInstanceList(ctx, sled.ID)
		if err != nil {
			return nil, err
		}
		for _, instance := range instances {
			placed[instance.ID] = sled.ID
		}
	}
	return placed, nil
}

func (l *labeller) label(ctx context.Context, node *corev1.Node, wanted map[string]string) error {
	maps.DeleteFunc(wanted, func(key, value string) bool { return node.Labels[key] == value })
	if len(wanted) == 0 {
		return nil
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: wanted}})
	if err != nil {
		return err
	}
	if _, err = l.kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}); apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

package instances

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// The labels of Nodes.
const (
	labelProject = "k8s.oxide/project"
	// labelCPUPlatform is the provider's label too, with the same values.
	labelCPUPlatform = "karpenter.k8s.oxide/cpu-platform"
	labelSled        = nodes.SledLabel
)

const labelInterval = 10 * time.Second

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

// Labeller keeps the labels of Nodes current. The library sets labels only once, when it initialises a Node:
// that may have been before we were installed, and an instance can migrate to another sled afterwards.
type Labeller struct {
	kube      kubernetes.Interface
	nodes     coreinformers.NodeInformer
	synced    cache.InformerSynced
	inventory *inventory.Inventory
	sleds     *Sleds
}

// NewLabeller returns a Labeller. The caller starts the informer.
func NewLabeller(kube kubernetes.Interface, informer coreinformers.NodeInformer, inv *inventory.Inventory, sleds *Sleds) *Labeller {
	return &Labeller{kube: kube, nodes: informer, synced: informer.Informer().HasSynced, inventory: inv, sleds: sleds}
}

// Run labels Nodes until ctx ends.
func (l *Labeller) Run(ctx context.Context) {
	cache.WaitForCacheSync(ctx.Done(), l.synced)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := l.sync(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Labelling Nodes")
		}
	}, labelInterval)
}

func (l *Labeller) sync(ctx context.Context) error {
	byNode, err := l.instances(ctx)
	if err != nil || len(byNode) == 0 {
		return err
	}
	identity, err := l.inventory.Client.Identity(ctx)
	if err != nil {
		return err
	}
	errs := []error{l.sleds.refresh(ctx, sledMinAge, slices.Collect(maps.Values(byNode))...)}
	for node, instance := range byNode {
		wanted := instanceLabels(identity, instance)
		if sled := l.sleds.of(instance); sled != "" {
			wanted[labelSled] = sled
		}
		// Oxide's controller sets neither. One that is there stays, as volumes and Karpenter's claims may be tied to it.
		for key, value := range map[string]string{corev1.LabelTopologyRegion: identity.Region, corev1.LabelTopologyZone: identity.Zone} {
			if node.Labels[key] == "" && value != "" {
				wanted[key] = value
			}
		}
		errs = append(errs, l.label(ctx, node, wanted))
	}
	return errors.Join(errs...)
}

// instances returns the instance of each initialised Node that is in the project.
func (l *Labeller) instances(ctx context.Context) (map[*corev1.Node]oxide.Instance, error) {
	all, err := l.nodes.Lister().List(labels.Everything())
	if err != nil || len(all) == 0 {
		return nil, err
	}
	if _, err := l.inventory.Instances.Select(ctx, metadataMaxAge, func(oxide.Instance) bool { return false }); err != nil {
		return nil, err
	}
	byNode := make(map[*corev1.Node]oxide.Instance, len(all))
	for _, node := range all {
		id, _ := ownership.InstanceID(node.Spec.ProviderID)
		if instance, found := l.inventory.Instances.Peek(id); found && nodes.IsInitialised(node) && node.DeletionTimestamp == nil {
			byNode[node] = instance
		}
	}
	return byNode, nil
}

func (l *Labeller) label(ctx context.Context, node *corev1.Node, wanted map[string]string) error {
	maps.DeleteFunc(wanted, func(key, value string) bool { return node.Labels[key] == value })
	if len(wanted) == 0 {
		return nil
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: wanted}})
	if err != nil {
		return err
	}
	_, err = l.kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return utilerrors.FilterOut(err, apierrors.IsNotFound)
}

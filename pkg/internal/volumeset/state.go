package volumeset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/storage/ephemeral"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// State is the cluster's use of our volumes at one moment. Its objects may be a cache's own, and must not be changed.
type State struct {
	// Volumes and Claims are ours, oldest first. Pods are those that use one of the claims and have not ended.
	Volumes []*corev1.PersistentVolume
	Claims  []*Claim
	Pods    []*corev1.Pod
	// Classes are those of our provisioner.
	Classes []storagev1.StorageClass

	claims     map[types.NamespacedName]*Claim
	sets       map[string]*set
	nodeClaims []karpv1.NodeClaim
	pools      []pool
	// undisruptable are the names of the Nodes that have the annotation do-not-disrupt.
	undisruptable sets.Set[string]
}

// Claim is a PersistentVolumeClaim that has one of our volumes, or asks for one.
type Claim struct {
	*corev1.PersistentVolumeClaim
	// Volume is bound to it, or about to be. Class is nil if it is gone, or not ours.
	Volume *corev1.PersistentVolume
	Class  *storagev1.StorageClass
	Pods   []*corev1.Pod
}

// Key is the claim's namespace and name.
func (c *Claim) Key() types.NamespacedName {
	return client.ObjectKeyFromObject(c.PersistentVolumeClaim)
}

type set struct {
	state      *State
	name       string
	claims     []*Claim
	nodeClaims []*karpv1.NodeClaim
}

// Read looks at the cluster. Where the feature is not used, it reads only StorageClasses and PersistentVolumes.
func Read(ctx context.Context, kube client.Reader) (*State, error) {
	var classes storagev1.StorageClassList
	var volumes corev1.PersistentVolumeList
	if err := list(ctx, kube, &classes, &volumes); err != nil {
		return nil, err
	}
	s := &State{claims: map[types.NamespacedName]*Claim{}, sets: map[string]*set{}}
	s.addVolumes(volumes.Items)
	ours := slices.DeleteFunc(classes.Items, func(class storagev1.StorageClass) bool { return class.Provisioner != Provisioner })
	if len(ours)+len(s.Volumes) == 0 {
		return s, nil
	}
	var claims corev1.PersistentVolumeClaimList
	var nodeClaims karpv1.NodeClaimList
	var nodes corev1.NodeList
	var pools karpv1.NodePoolList
	var nodeClasses v1alpha1.OxideNodeClassList
	if err := list(ctx, kube, &claims, &nodeClaims, &nodes, &pools, &nodeClasses); err != nil {
		return nil, err
	}
	s.Classes = ours
	s.addClaims(claims.Items, ours)
	s.pools, s.nodeClaims = poolsOf(pools.Items, nodeClasses.Items), nodeClaims.Items
	for i := range s.nodeClaims {
		if set := s.sets[s.nodeClaims[i].Labels[Label]]; set != nil {
			set.nodeClaims = append(set.nodeClaims, &s.nodeClaims[i])
		}
	}
	s.undisruptable = sets.New[string]()
	for i := range nodes.Items {
		if node := &nodes.Items[i]; node.Annotations[karpv1.DoNotDisruptAnnotationKey] == "true" {
			s.undisruptable.Insert(node.Name)
		}
	}
	return s, s.readPods(ctx, kube)
}

func list(ctx context.Context, kube client.Reader, lists ...client.ObjectList) error {
	var errs []error
	for _, list := range lists {
		errs = append(errs, kube.List(ctx, list, client.UnsafeDisableDeepCopy))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("reading the cluster's volumes: %w", err)
	}
	return nil
}

// byAge is a total order, because creation is timed to the second.
func byAge[T metav1.Object](a, b T) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetNamespace(), b.GetNamespace()))
}

func (s *State) addVolumes(volumes []corev1.PersistentVolume) {
	for i := range volumes {
		if volume := &volumes[i]; DiskOf(volume) != "" {
			s.Volumes = append(s.Volumes, volume)
			if name := SetOf(volume); name != "" {
				s.sets[name] = &set{state: s, name: name}
			}
		}
	}
	slices.SortFunc(s.Volumes, byAge)
}

func (s *State) addClaims(claims []corev1.PersistentVolumeClaim, classes []storagev1.StorageClass) {
	reserved := map[types.NamespacedName][]*corev1.PersistentVolume{}
	for _, volume := range s.Volumes {
		if ref := volume.Spec.ClaimRef; ref != nil {
			key := types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
			reserved[key] = append(reserved[key], volume)
		}
	}
	for i := range claims {
		c := &Claim{PersistentVolumeClaim: &claims[i]}
		for _, volume := range reserved[c.Key()] {
			if c.Volume == nil && storagehelpers.IsVolumeBoundToClaim(volume, c.PersistentVolumeClaim) && cmp.Or(c.Spec.VolumeName, volume.Name) == volume.Name {
				c.Volume = volume
			}
		}
		name := storagehelpers.GetPersistentVolumeClaimClass(c.PersistentVolumeClaim)
		if at := slices.IndexFunc(classes, func(class storagev1.StorageClass) bool { return class.Name == name }); at >= 0 {
			c.Class = &classes[at]
		}
		if c.Volume != nil || c.Class != nil && c.Spec.VolumeName == "" || slices.Contains(c.Finalizers, Finalizer) {
			s.Claims, s.claims[c.Key()] = append(s.Claims, c), c
		}
	}
	slices.SortFunc(s.Claims, byAge)
	for _, c := range s.Claims {
		if set := s.setOf(c); set != nil {
			set.claims = append(set.claims, c)
		}
	}
}

func (s *State) readPods(ctx context.Context, kube client.Reader) error {
	namespaces := sets.New[string]()
	for key := range s.claims {
		namespaces.Insert(key.Namespace)
	}
	for _, namespace := range sets.List(namespaces) {
		var pods corev1.PodList
		if err := kube.List(ctx, &pods, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
			return fmt.Errorf("listing the pods of namespace %s: %w", namespace, err)
		}
		for i := range pods.Items {
			pod := &pods.Items[i]
			if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed && len(s.ClaimsOf(pod)) > 0 {
				s.Pods = append(s.Pods, pod)
			}
		}
	}
	slices.SortFunc(s.Pods, byAge)
	for _, pod := range s.Pods {
		for _, c := range s.ClaimsOf(pod) {
			c.Pods = append(c.Pods, pod)
		}
	}
	return nil
}

// Claim returns nil unless the claim is ours.
func (s *State) Claim(key types.NamespacedName) *Claim { return s.claims[key] }

// ClaimsOf returns those of a pod's claims that are ours.
func (s *State) ClaimsOf(pod *corev1.Pod) (claims []*Claim) {
	for i := range pod.Spec.Volumes {
		var c *Claim
		switch volume := &pod.Spec.Volumes[i]; {
		case volume.PersistentVolumeClaim != nil:
			c = s.claims[types.NamespacedName{Namespace: pod.Namespace, Name: volume.PersistentVolumeClaim.ClaimName}]
		case volume.Ephemeral != nil:
			c = s.claims[types.NamespacedName{Namespace: pod.Namespace, Name: ephemeral.VolumeClaimName(pod, volume)}]
		}
		if c != nil && !slices.Contains(claims, c) {
			claims = append(claims, c)
		}
	}
	return claims
}

// setOf is nil for a claim that has no volume yet.
func (s *State) setOf(c *Claim) *set {
	if c.Volume == nil {
		return nil
	}
	return s.sets[SetOf(c.Volume)]
}

func (s *State) setsOf(claims []*Claim) (found []*set) {
	for _, c := range claims {
		if set := s.setOf(c); set != nil && !slices.Contains(found, set) {
			found = append(found, set)
		}
	}
	return found
}

// Package instances tells Kubernetes about the instance behind each Node, keeps the Node's labels current, and starts
// the instances of fixed nodes again.
//
// The library (k8s.io/cloud-provider/controllers/nodelifecycle) asks about every unready Node every 5 seconds, and
// deletes one whose instance is said not to exist. So answers come from the inventory's shared list, and "gone"
// only from a read of that very instance. A Node that is not an Oxide instance is always said to exist, and so
// is one whose kubelet is alive: whatever machine that is, it is there, and a kubelet does not register twice.
package instances

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	// metadataMaxAge is how stale a Node's addresses may be when the library refreshes them.
	metadataMaxAge = time.Minute
	// joinMaxAge lets a burst of new Nodes share a list, instead of each reading its instance.
	joinMaxAge = 2 * time.Second
	// firstLeaseTime is how long a new Node has to make its Lease.
	firstLeaseTime = time.Minute
)

// errForeign is the error for a Node that is not known to be an Oxide instance, and is left alone.
var errForeign = errors.New("the Node is not an Oxide instance")

// Instances implements cloudprovider.InstancesV2.
type Instances struct {
	Inventory *inventory.Inventory
	// Leases are those of Nodes.
	Leases coordinationv1client.LeaseInterface
	Clock  clock.PassiveClock
	// Sleds, if set, gives a new Node its sled.
	Sleds *Sleds
}

// InstanceExists is false only when the rack has just said that the instance is gone, and its kubelet is silent.
func (i *Instances) InstanceExists(ctx context.Context, node *corev1.Node) (bool, error) {
	_, err := i.findUnlessLive(ctx, node)
	return !errors.Is(err, cloudprovider.InstanceNotFound), utilerrors.FilterOut(err, isAnswer)
}

// InstanceShutdown reports whether the instance is down or gone.
func (i *Instances) InstanceShutdown(ctx context.Context, node *corev1.Node) (bool, error) {
	instance, err := i.findUnlessLive(ctx, node)
	return errors.Is(err, cloudprovider.InstanceNotFound) || instance.State.IsDown(), utilerrors.FilterOut(err, isAnswer)
}

// findUnlessLive is find, but takes a live Node with no instance for one that is not Oxide's.
func (i *Instances) findUnlessLive(ctx context.Context, node *corev1.Node) (oxide.Instance, error) {
	instance, err := i.find(ctx, node, nodes.InstanceMaxAge)
	if !errors.Is(err, cloudprovider.InstanceNotFound) {
		return instance, err
	}
	lease, err := i.Leases.Get(ctx, node.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		if i.Clock.Since(node.CreationTimestamp.Time) < firstLeaseTime {
			return instance, errForeign
		}
	case err != nil:
		return instance, fmt.Errorf("reading the Lease of Node %s: %w", node.Name, err)
	case i.Clock.Since(renewedAt(lease)) < time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second:
		return instance, errForeign
	}
	return instance, cloudprovider.InstanceNotFound
}

// renewedAt prefers the API server's own record of the last write, as a node's clock may be wrong.
func renewedAt(lease *coordinationv1.Lease) (at time.Time) {
	for _, entry := range lease.ManagedFields {
		if entry.Time != nil && entry.Time.After(at) {
			at = entry.Time.Time
		}
	}
	if at.IsZero() && lease.Spec.RenewTime != nil {
		return lease.Spec.RenewTime.Time
	}
	return at
}

// isAnswer reports whether an error of find says what a Node's instance is, and not that we could not tell.
func isAnswer(err error) bool {
	return errors.Is(err, cloudprovider.InstanceNotFound) || errors.Is(err, errForeign)
}

// InstanceMetadata returns a Node's provider ID, type, addresses and topology.
func (i *Instances) InstanceMetadata(ctx context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	instance, err := i.findForMetadata(ctx, node)
	switch {
	// The library skips a Node when given nil to initialise it with, and when given no addresses to update it with.
	case errors.Is(err, errForeign) && !nodes.IsInitialised(node):
		return nil, nil
	case errors.Is(err, errForeign):
		return &cloudprovider.InstanceMetadata{}, nil
	case err != nil:
		return nil, err
	}
	identity, err := i.Inventory.Client.Identity(ctx)
	if err != nil {
		return nil, err
	}
	addresses, err := i.addresses(ctx, instance)
	if err != nil {
		return nil, fmt.Errorf("reading the addresses of instance %s: %w", instance.Name, err)
	}
	labels := instanceLabels(identity, instance)
	if i.Sleds != nil && !nodes.IsInitialised(node) {
		if sled := i.Sleds.ofJoining(ctx, instance); sled != "" {
			labels[labelSled] = sled
		}
	}
	return &cloudprovider.InstanceMetadata{
		ProviderID:       ownership.ProviderID(instance.ID),
		InstanceType:     instance.Type(),
		NodeAddresses:    addresses,
		Region:           identity.Region,
		Zone:             identity.Zone,
		AdditionalLabels: labels,
	}, nil
}

// findForMetadata does not believe a snapshot in which a joining Node's instance is not yet running.
func (i *Instances) findForMetadata(ctx context.Context, node *corev1.Node) (oxide.Instance, error) {
	if nodes.IsInitialised(node) {
		return i.find(ctx, node, metadataMaxAge)
	}
	id, _ := ownership.InstanceID(node.Spec.ProviderID)
	if instance, _ := i.Inventory.Instances.Peek(id); instance.State == oxide.Running {
		return instance, nil
	}
	instance, err := i.find(ctx, node, joinMaxAge)
	if err == nil && instance.State != oxide.Running {
		return i.Inventory.Instances.Read(ctx, instance.ID)
	}
	return instance, err
}

// find returns a Node's instance. The error is cloudprovider.InstanceNotFound only when the rack has just said so.
func (i *Instances) find(ctx context.Context, node *corev1.Node, maxAge time.Duration) (oxide.Instance, error) {
	if node.Spec.ProviderID == "" {
		return i.match(ctx, node, maxAge)
	}
	if !ownership.IsOxide(node.Spec.ProviderID) {
		return oxide.Instance{}, errForeign
	}
	id, err := ownership.InstanceID(node.Spec.ProviderID)
	if err != nil {
		return oxide.Instance{}, err
	}
	instance, err := i.Inventory.Instances.Get(ctx, id, maxAge)
	if oxide.IsGone(err) {
		return instance, cloudprovider.InstanceNotFound
	}
	return instance, err
}

// match finds the instance of a Node without a provider ID, by system UUID, then by name, and then by host name.
func (i *Instances) match(ctx context.Context, node *corev1.Node, maxAge time.Duration) (oxide.Instance, error) {
	var keys []string
	if id := node.Status.NodeInfo.SystemUUID; oxide.IsID(id) {
		keys = append(keys, strings.ToLower(id))
	}
	if len(validation.IsDNS1035Label(node.Name)) == 0 && !oxide.IsID(node.Name) {
		keys = append(keys, node.Name)
	}
	for _, key := range keys {
		known, err := i.Inventory.Instances.Select(ctx, maxAge, func(instance oxide.Instance) bool { return instance.ID == key || instance.Name == key })
		if err != nil {
			return oxide.Instance{}, err
		}
		if len(known) > 0 {
			return known[0], nil
		}
		if !nodes.IsInitialised(node) {
			if instance, err := i.Inventory.Instances.Read(ctx, key); !oxide.IsGone(err) {
				return instance, err
			}
		}
	}
	if nodes.IsInitialised(node) {
		return oxide.Instance{}, errForeign
	}
	return i.matchHostname(ctx, node, maxAge)
}

// matchHostname chooses none of several, as host names need not be unique.
func (i *Instances) matchHostname(ctx context.Context, node *corev1.Node, maxAge time.Duration) (oxide.Instance, error) {
	matches, err := i.Inventory.Instances.Select(ctx, maxAge, func(instance oxide.Instance) bool { return strings.EqualFold(instance.Hostname, node.Name) })
	switch {
	case err != nil:
		return oxide.Instance{}, err
	case len(matches) == 0:
		return oxide.Instance{}, cloudprovider.InstanceNotFound
	case len(matches) > 1:
		return oxide.Instance{}, fmt.Errorf("%d instances have the host name %s: give its kubelet a --provider-id", len(matches), node.Name)
	}
	return matches[0], nil
}

// addresses are in the order that Oxide's cloud controller manager gives them.
func (i *Instances) addresses(ctx context.Context, instance oxide.Instance) ([]corev1.NodeAddress, error) {
	nics, err := i.Inventory.NICs(ctx, instance)
	if err != nil {
		return nil, err
	}
	ephemeral, err := i.Inventory.EphemeralIPs(ctx, instance)
	if err != nil {
		return nil, err
	}
	floating, err := i.Inventory.FloatingIPs.Select(ctx, metadataMaxAge, func(ip oxide.FloatingIP) bool { return ip.InstanceID == instance.ID })
	if err != nil {
		return nil, err
	}
	addresses := []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: instance.Hostname}}
	add := func(kind corev1.NodeAddressType, ips ...netip.Addr) {
		for _, ip := range ips {
			addresses = append(addresses, corev1.NodeAddress{Type: kind, Address: ip.String()})
		}
	}
	for _, nic := range nics {
		add(corev1.NodeInternalIP, nic.IPs...)
	}
	add(corev1.NodeExternalIP, ephemeral...)
	for _, ip := range floating {
		add(corev1.NodeExternalIP, ip.IP)
	}
	return addresses, nil
}

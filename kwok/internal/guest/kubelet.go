package guest

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/transport"
	"k8s.io/component-helpers/apimachinery/lease"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const retryInterval = time.Second

// kubelet is a registered kubelet during one boot.
type kubelet struct {
	instance rack.Instance
	devices  devices
	// reminders asks it to report its status again.
	reminders chan struct{}
}

func (k *kubelet) remind() {
	if k == nil {
		return
	}
	select {
	case k.reminders <- struct{}{}:
	default:
	}
}

// givenUpOn is true of a Node whose heartbeats the control plane has missed. Other conditions are
// left as they are found, so that a test can set them.
func givenUpOn(node *corev1.Node) bool {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionUnknown && condition.Reason == "NodeStatusUnknown"
		}
	}
	return false
}

// runKubelet registers the Node and keeps it alive. Like a kubelet, it registers once in each boot:
// a Node that is deleted under it stays deleted.
func (all *guests) runKubelet(ctx context.Context, g *guest, instance rack.Instance) error {
	node := newNode(g.config, instance, all.version)
	k := &kubelet{instance: instance, devices: g.devicesIn(ctx, instance), reminders: make(chan struct{}, 1)}
	err := retry(ctx, func() (err error) {
		if g.registeredBoot != instance.BootID {
			if node.UID, err = all.register(ctx, node, instance.Fixed != nil); !apierrors.IsAlreadyExists(err) {
				return err
			}
		}
		node.UID, err = all.report(ctx, node)
		return err
	})
	if err != nil {
		return fmt.Errorf("kubelet: unable to register node %s: %w", node.Name, err)
	}
	g.registeredBoot = instance.BootID
	all.console(instance, "kubelet: registered node "+node.Name)

	defer all.announce(node.Name, k)()
	all.pods.resync(node.Name)
	ctx, stopHeartbeats := context.WithCancel(ctx)
	defer stopHeartbeats()
	all.running.Go(func() { all.renewLease(ctx, node) })
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-k.reminders:
		}
		if err := retry(ctx, func() error { _, err := all.report(ctx, node); return err }); err != nil {
			return fmt.Errorf("kubelet: unable to update node status: %w", err)
		}
	}
}

// announce makes a kubelet heard, until the function that it returns is called.
func (all *guests) announce(name string, k *kubelet) func() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.kubelets[name] = k
	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if all.kubelets[name] == k {
			delete(all.kubelets, name)
		}
	}
}

// register creates the Node under the node's own identity, so that admission treats it as a kubelet's.
// A fixed node has labels that an administrator gave it.
func (all *guests) register(ctx context.Context, node *corev1.Node, asAdmin bool) (types.UID, error) {
	request := all.admin.CoreV1().RESTClient().Post().Resource("nodes").Body(node)
	if !asAdmin {
		request.SetHeader(transport.ImpersonateUserHeader, "system:node:"+node.Name).
			SetHeader(transport.ImpersonateGroupHeader, "system:nodes")
	}
	var created corev1.Node
	err := request.Do(ctx).Into(&created)
	return created.UID, err
}

// report writes the parts of the Node's status that are the kubelet's.
func (all *guests) report(ctx context.Context, node *corev1.Node) (types.UID, error) {
	status := node.Status
	status.Conditions = healthyConditions()
	patch, err := json.Marshal(corev1.Node{Status: status})
	if err != nil {
		return "", err
	}
	patched, err := all.admin.CoreV1().Nodes().PatchStatus(ctx, node.Name, patch)
	if err != nil {
		return "", err
	}
	return patched.UID, nil
}

// renewLease runs the kubelet's own lease controller.
func (all *guests) renewLease(ctx context.Context, node *corev1.Node) {
	duration := all.Rack.Config().NodeLease
	setOwner := func(l *coordinationv1.Lease) error {
		l.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
		return nil
	}
	lease.NewController(clock.RealClock{}, all.admin, node.Name, int32(duration.Seconds()), nil, duration/4,
		node.Name, corev1.NamespaceNodeLease, setOwner).Run(ctx)
}

// retry repeats a call until it succeeds or the API server refuses it for good.
func retry(ctx context.Context, call func() error) error {
	return wait.PollUntilContextCancel(ctx, retryInterval, true, func(context.Context) (bool, error) {
		err := call()
		if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err) {
			return false, err
		}
		return err == nil, nil
	})
}

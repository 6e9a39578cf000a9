package ccm

import (
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/scheme"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/component-base/metrics/legacyregistry"
	controllermanager "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/instances"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// cloud implements cloudprovider.Interface.
type cloud struct {
	instances  *instances.Instances
	reconciler *loadbalancer.Reconciler
	labeller   *instances.Labeller
	starter    *instances.Starter
}

// newCloud checks the settings against the rack and the cluster, and wires everything up. Nothing is written until we lead.
func newCloud(ctx context.Context, s *settings, completed *config.CompletedConfig) (*cloud, error) {
	ctx = klog.NewContext(ctx, klog.Background())
	registerer := legacyregistry.Registerer()
	client, err := oxide.New(s.oxide, oxide.WithUserAgent(programName+"/"+s.version), oxide.WithMetrics(registerer))
	if err != nil {
		return nil, err
	}
	if err := client.Check(ctx); err != nil {
		return nil, err
	}
	kube := completed.Client
	if err := checkPermissions(ctx, kube, neededPermissions(s.loadBalancer, completed.ComponentConfig.Generic.LeaderElection)); err != nil {
		return nil, err
	}
	clusterID, err := ownership.ClusterID(ctx, kube.CoreV1().Namespaces())
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfig(completed.Kubeconfig)
	if err != nil {
		return nil, err
	}
	if err := trimCaches(completed.SharedInformers); err != nil {
		return nil, err
	}
	clk, core := clock.RealClock{}, completed.SharedInformers.Core().V1()
	inv := inventory.New(client, clk)
	recorder := completed.EventBroadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: programName})
	sleds := instances.NewSleds(inv, clk)
	c := &cloud{
		instances: &instances.Instances{Inventory: inv, Leases: kube.CoordinationV1().Leases(corev1.NamespaceNodeLease), Clock: clk, Sleds: sleds},
		labeller:  instances.NewLabeller(kube, core.Nodes(), inv, sleds),
		starter:   instances.NewStarter(kube, core.Nodes(), inv, recorder, clk, registerer),
	}
	c.reconciler, err = loadbalancer.New(loadbalancer.Config{
		Settings: s.loadBalancer, Kube: kube, Dynamic: dynamicClient, Services: core.Services(), Nodes: core.Nodes(),
		Recorder: recorder, Inventory: inv, Clock: clk, Registerer: registerer,
		Cluster: plan.Cluster{ID: clusterID, Name: completed.ComponentConfig.KubeCloudShared.ClusterName},
	})
	if err != nil {
		return nil, fmt.Errorf("setting up load balancers: %w", err)
	}
	go func() { _ = client.WatchTokenExpiry(ctx) }()
	klog.InfoS("Starting", "version", s.version, "host", client.Host(), "project", client.Project(), "clusterID", clusterID)
	return c, nil
}

// trimCaches drops the bulk of cached objects. The library sends cached Nodes back in updates,
// which is safe because those ignore the status, and keep the managed fields when given none.
func trimCaches(factory informers.SharedInformerFactory) error {
	return errors.Join(
		factory.Core().V1().Nodes().Informer().SetTransform(nodes.Transform(func(node *corev1.Node) *corev1.Node {
			node.ManagedFields = nil
			node.Status = corev1.NodeStatus{
				Conditions: node.Status.Conditions,
				Addresses:  node.Status.Addresses,
				NodeInfo:   corev1.NodeSystemInfo{SystemUUID: node.Status.NodeInfo.SystemUUID},
			}
			return node
		})),
		factory.Core().V1().Services().Informer().SetTransform(nodes.Transform(func(service *corev1.Service) *corev1.Service {
			service.ManagedFields = nil
			return service
		})),
	)
}

func (c *cloud) InstancesV2() (cloudprovider.InstancesV2, bool) { return c.instances, true }

func (c *cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c.reconciler, true }

func (*cloud) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}

func (*cloud) ProviderName() string                       { return providerName }
func (*cloud) HasClusterID() bool                         { return true }
func (*cloud) Instances() (cloudprovider.Instances, bool) { return nil, false }
func (*cloud) Zones() (cloudprovider.Zones, bool)         { return nil, false }
func (*cloud) Clusters() (cloudprovider.Clusters, bool)   { return nil, false }
func (*cloud) Routes() (cloudprovider.Routes, bool)       { return nil, false }

const (
	nodeLabelControllerName     = "node-label-controller"
	instanceStartControllerName = "instance-start-controller"
)

// controllers are the library's and ours. They start only in the leader, and --controllers selects among them.
func controllers() map[string]app.ControllerInitFuncConstructor {
	all := maps.Clone(app.DefaultInitFuncConstructors)
	services := all[names.ServiceLBController]
	services.Constructor = alongside(services.Constructor, func(ctx context.Context, c *cloud) { c.reconciler.Run(ctx) })
	all[names.ServiceLBController] = services
	all[nodeLabelControllerName] = app.ControllerInitFuncConstructor{
		Constructor: alongside(nil, func(ctx context.Context, c *cloud) { c.labeller.Run(ctx) }),
	}
	all[instanceStartControllerName] = app.ControllerInitFuncConstructor{
		Constructor: alongside(nil, func(ctx context.Context, c *cloud) { c.starter.Run(ctx) }),
	}
	return all
}

// alongside starts run together with one of the library's controllers, or alone if that is nil.
func alongside(stock app.InitFuncConstructor, run func(context.Context, *cloud)) app.InitFuncConstructor {
	return func(initContext app.ControllerInitContext, completed *config.CompletedConfig, provider cloudprovider.Interface) app.InitFunc {
		return func(ctx context.Context, controllerContext controllermanager.ControllerContext) (controller.Interface, bool, error) {
			go run(ctx, provider.(*cloud))
			if stock == nil {
				return nil, true, nil
			}
			return stock(initContext, completed, provider)(ctx, controllerContext)
		}
	}
}

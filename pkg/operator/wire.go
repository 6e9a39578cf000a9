package operator

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/awslabs/operatorpkg/controller"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	cloudmetrics "sigs.k8s.io/karpenter/pkg/cloudprovider/metrics"
	"sigs.k8s.io/karpenter/pkg/controllers"
	nodehealth "sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	karpenter "sigs.k8s.io/karpenter/pkg/operator"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/cloudprovider"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/launchloop"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/garbagecollection"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/health"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/jointoken"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/registration"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/start"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/terminatefirst"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclass"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodepool"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nomination"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/podtopology"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/volume"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/offering"
)

// healingWorkers is about as many nodes as one sled has.
const healingWorkers = 16

// wire adds Karpenter's controllers and ours to the manager.
func wire(ctx context.Context, op *karpenter.Operator, s *settings, rack *oxide.Client, catalogue *instancetype.Catalogue) error {
	clusterID, err := ownership.ClusterID(ctx, op.KubernetesInterface.CoreV1().Namespaces())
	if err != nil {
		return err
	}
	log.FromContext(ctx).Info("using the rack", "host", rack.Host(), "project", rack.Project(), "cluster-id", clusterID)

	kube, live, recorder, clk := op.GetClient(), op.GetAPIReader(), op.EventRecorder, op.Clock
	inv := inventory.New(rack, clk)
	clones := newCloneDetector(op, inv, clusterID)
	namespace := cmp.Or(os.Getenv("POD_NAMESPACE"), metav1.NamespaceSystem)
	userData := bootstrap.NewProvider(bootstrap.Options{Client: kube, Reader: live, Clock: clk, Namespace: namespace})
	registrations := registration.NewController(registration.Config{
		Settings: s.registration, Kube: kube, Secrets: live, Namespace: namespace, Rack: rack,
		Recorder: recorder, Clock: clk, Registerer: metrics.Registry,
	})
	provider := cloudprovider.New(cloudprovider.Config{
		Settings: s.launch, Kube: kube, Inventory: inv, Catalogue: catalogue, UserData: userData, BeforeDelete: registrations.BeforeDelete,
		Recorder: recorder, Clock: clk, Registerer: metrics.Registry, ClusterID: clusterID, Overlays: overlays(ctx, op),
	})
	pauses := pause.NewReader(op.KubernetesInterface.CoreV1(), clk)
	healer := health.NewController(health.Config{
		Settings: s.health, Kube: kube, Live: live, Inventory: inv, Quota: provider.Quota,
		Pause: pauses.GetFresh, Cloned: clones.Detected, Synced: clones.HasSynced, Workers: healingWorkers,
		Recorder: recorder, Clock: clk, Registerer: metrics.Registry, ClusterID: clusterID,
	})
	provider.Terminator.Kept = healer.Keeper.Kept
	core, err := coreControllers(ctx, op, s, provider, healer)
	if err != nil {
		return err
	}
	volumes := volume.NewControllers(volume.Config{
		Kube: kube, Live: live, Inventory: inv, Quota: provider.Quota, Approve: healer.Approve, Pause: pauses.GetFresh, Cloned: clones.Possible,
		Recorder: recorder, Clock: clk, Registerer: metrics.Registry, ClusterID: clusterID,
	})
	op.WithControllers(ctx, core...).WithControllers(ctx, volumes.Provisioner, volumes.Attacher, volumes.Reclaimer).WithControllers(ctx,
		nodeclass.NewController(nodeclass.Config{
			Settings: s.nodeClass, Kube: kube, Rack: rack, Bootstrap: userData, Version: op.KubernetesInterface.Discovery(),
			Recorder: recorder, Clock: clk,
		}),
		nodepool.NewController(nodepool.Config{Kube: kube, Live: live, Offerings: provider.Offerings, Recorder: recorder, Clock: clk, Registerer: metrics.Registry}),
		start.NewController(start.Config{Kube: kube, Launcher: provider.Launcher, Offerings: provider.Offerings, Recorder: recorder, ClusterID: clusterID}),
		registrations,
		jointoken.NewController(jointoken.Options{Client: kube, Reader: live, Clock: clk, ReportOnly: s.collection.ReportOnly}),
		healer,
		garbagecollection.NewController(garbagecollection.Config{
			Settings: s.collection, Kube: kube, Live: live, Inventory: inv, Terminator: provider.Terminator,
			KeepDisks: healer.Keeper.KeepDisks, Pause: pauses.GetFresh, Cloned: clones.Possible,
			Recorder: recorder, Clock: clk, Registerer: metrics.Registry, ClusterID: clusterID,
		}),
		podtopology.NewController(podtopology.Config{Kube: kube, Recorder: recorder, Clock: clk}),
		terminatefirst.NewController(terminatefirst.Config{Kube: kube, Offerings: provider.Offerings, Recorder: recorder, Clock: clk, Registerer: metrics.Registry}),
	)
	return errors.Join(op.Add(provider.Quota), op.Add(clones), op.Add(manager.RunnableFunc(rack.WatchTokenExpiry)))
}

func overlays(ctx context.Context, op *karpenter.Operator) offering.Overlays {
	if !options.FromContext(ctx).FeatureGates.NodeOverlay {
		return nil
	}
	return op.InstanceTypeStore
}

func coreControllers(ctx context.Context, op *karpenter.Operator, s *settings, provider *cloudprovider.CloudProvider, healer *health.Controller) ([]controller.Controller, error) {
	handover := corepatch.NewHandover(corepatch.HandoverConfig{
		HandoverSettings: s.handover, Kube: op.GetClient(), Recorder: op.EventRecorder, Clock: op.Clock, Registerer: metrics.Registry,
	})
	measured := cloudmetrics.Decorate(corepatch.SpotAsOnDemand(handover.CloudProvider(healer.Keeper.Decorate(provider)), op.GetClient()))
	overlaid := cloudprovider.WithOverlays(provider, measured)
	matcher, err := nodehealth.NewRepairPolicyMatcher(ctx, overlaid)
	if err != nil {
		return nil, err
	}
	if err := op.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, corepatch.TopologyIndex, corepatch.TopologyValues); err != nil {
		return nil, err
	}
	cluster := state.NewCluster(op.Clock, op.GetClient(), overlaid, state.WithRepairPolicyMatcher(matcher))
	kube := corepatch.HidePendingPods(op.GetClient(), cluster, provider, op.Clock)
	kube = corepatch.HideUnservablePods(kube)
	kube = corepatch.PauseStaticNodePools(kube, provider.Offerings.LastRefusal, op.Clock)
	kube = corepatch.PaceStaticRolls(kube, provider, op.EventRecorder)
	kube = corepatch.ShortenClaims(corepatch.DropInventedLabels(kube), overlaid)
	kube = corepatch.ApproveDeletions(handover.Client(kube), healer.Approve)
	// The guard sees each pod as it is planned, so that it can tell a node on the wrong sled.
	guard := launchloop.NewGuard(op.GetClient(), cluster, op.Clock, metrics.Registry)
	kube = corepatch.WithholdPods(corepatch.PlanSleds(corepatch.CountDaemonSets(kube, cluster), op.Clock), guard)
	nominator := nomination.NewNominator(nomination.Config{
		Settings: s.nomination, Kube: op.GetClient(), ClaimOf: cluster.PodNodeClaimMapping, Recorder: op.EventRecorder, Clock: op.Clock, Registerer: metrics.Registry,
	})
	kube = corepatch.KeepNominations(kube, cluster, nominator)
	return append(controllers.NewControllers(ctx, op.Manager, op.Clock, kube, op.EventRecorder,
		overlaid, measured, cluster, op.InstanceTypeStore, op.PredictionStore),
		nomination.NewController(nominator),
		launchloop.NewController(launchloop.Config{Guard: guard, Kube: op.GetClient(), Live: op.GetAPIReader(), Recorder: op.EventRecorder})), nil
}

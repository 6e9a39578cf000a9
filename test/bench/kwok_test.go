//go:build bench

package bench

import (
	"fmt"
	"io"
	"os/exec"
	"path/filepath"

	"k8s.io/utils/clock"
	kwokapis "sigs.k8s.io/karpenter/kwok/apis"
	_ "sigs.k8s.io/karpenter/kwok/cloudprovider" // Keeps what the KWOK provider needs in go.mod.
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodestages "sigs.k8s.io/kwok/kustomize/stage/node/fast"
	podstages "sigs.k8s.io/kwok/kustomize/stage/pod/fast"
	"sigs.k8s.io/kwok/pkg/apis/internalversion"
	"sigs.k8s.io/kwok/pkg/config"
	"sigs.k8s.io/kwok/pkg/kwok/controllers"
	kwoklog "sigs.k8s.io/kwok/pkg/log"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
)

var kwokProvider = provider{name: "kwok", without: cluster.Rack, install: func(r *rig) karpv1.NodeClassReference {
	r.must(r.Apply(r.ctx, string(kwokapis.KWOKNodeClassCRD)))
	r.await("the CRD is served", func() bool {
		return r.Apply(r.ctx, "apiVersion: karpenter.kwok.sh/v1alpha1\nkind: KWOKNodeClass\nmetadata: {name: default}\nspec: {}") == nil
	})
	r.startKWOKNodes()
	r.startKWOKProvider()
	return karpv1.NodeClassReference{Group: kwokapis.Group, Kind: "KWOKNodeClass", Name: "default"}
}}

func (r *rig) startKWOKProvider() {
	program := filepath.Join(filepath.Dir(r.Dir), "karpenter-kwok")
	if out, err := exec.CommandContext(r.ctx, "go", "build", "-ldflags=-s -w", "-o", program, "sigs.k8s.io/karpenter/kwok").CombinedOutput(); err != nil {
		r.t.Fatalf("building the KWOK provider: %v\n%s", err, out)
	}
	metricsPort, err := cluster.FreePort()
	r.must(err)
	healthPort, err := cluster.FreePort()
	r.must(err)
	r.Provider, err = r.Run(cluster.Command{Name: "karpenter-kwok", Path: program, Args: coreArgs, Env: append([]string{
		"KUBECONFIG=" + r.Kubeconfig, "DISABLE_LEADER_ELECTION=true",
		fmt.Sprint("METRICS_PORT=", metricsPort), fmt.Sprint("HEALTH_PROBE_PORT=", healthPort),
	}, collectorSettings...)})
	r.must(err)
	r.Provider.URL = fmt.Sprint("http://127.0.0.1:", metricsPort)
}

// startKWOKNodes stands in for the kubelets of the KWOK provider's Nodes, with KWOK's fastest stages.
func (r *rig) startKWOKNodes() {
	const workers = 8
	stages := map[internalversion.StageResourceRef][]*internalversion.Stage{}
	for _, text := range []string{nodestages.DefaultNodeInit, podstages.DefaultPodReady, podstages.DefaultPodDelete} {
		stage, err := config.UnmarshalWithType[*internalversion.Stage](text)
		r.must(err)
		stages[stage.Spec.ResourceRef] = append(stages[stage.Spec.ResourceRef], stage)
	}
	kube := r.protobufClient()
	controller, err := controllers.NewController(controllers.Config{
		Clock: clock.RealClock{}, TypedClient: kube, RESTClient: kube.Discovery().RESTClient(), ID: "bench",
		ManageAllNodes: true, LocalStages: stages, CIDR: "10.128.0.0/16", NodeIP: "192.0.2.1",
		NodeLeaseDurationSeconds: uint(r.lease.Seconds()), NodeLeaseParallelism: workers,
		PodPlayStageParallelism: workers, NodePlayStageParallelism: workers, PodsOnNodeSyncParallelism: workers,
	})
	r.must(err)
	r.must(controller.Start(kwoklog.NewContext(r.ctx, kwoklog.NewLogger(io.Discard, kwoklog.LevelError))))
}

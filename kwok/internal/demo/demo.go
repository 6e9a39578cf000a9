// Package demo tells the project's main story on a simulated rack: pods in, instances and a load balancer out.
//
// It is the first thing that a newcomer runs, so it is also a test: each line is printed only once the cluster or the
// rack shows it, and the demo fails if anything is left behind.
package demo

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
)

var (
	//go:embed nodepool.yaml
	nodePool string
	//go:embed workload.yaml
	workload string
	//go:embed service.yaml
	service string
)

const (
	// name is that of the Deployment and of the Service.
	name = "web"
	// replicas is as in workload.yaml.
	replicas = 16
)

type demo struct {
	*cluster.Cluster
	narrator
}

// Run fails unless the rack ends as empty as it began. Logs go to dir, or to a temporary directory that is kept on failure.
func Run(ctx context.Context, out io.Writer, dir string) (err error) {
	temporary := dir == ""
	if temporary {
		if dir, err = os.MkdirTemp("", "oxide-sim-"); err != nil {
			return err
		}
	}
	switch err = tell(ctx, out, dir); {
	case err != nil && ctx.Err() == nil:
		return fmt.Errorf("%w\nLogs are in %s", err, dir)
	case err != nil:
		err = errors.New("interrupted")
	}
	if temporary {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return err
}

func tell(ctx context.Context, out io.Writer, dir string) (err error) {
	d := &demo{narrator: newNarrator(out)}
	d.chapter("Starting a Kubernetes control plane, a simulated rack, the provider and the CCM")
	if d.Cluster, err = cluster.Start(ctx, cluster.Options{Dir: dir}); err != nil {
		return err
	}
	defer d.Stop()
	quota := d.Rack.State().Quota
	d.say("Ready. The cluster has no Nodes, and the silo a quota of %d vCPUs and %s", quota.CPUs, quota.Memory)

	for _, chapter := range []func(context.Context) error{d.scaleUp, d.expose, d.scaleDown, d.cleanUp} {
		if err := chapter(ctx); err != nil {
			return err
		}
	}
	requests := d.Rack.Requests()
	fmt.Fprintf(out, "\nThe rack is as empty as it began. That took %.0f s and %d API requests, %d of them writes.\n",
		time.Since(d.began).Seconds(), requests.Total(), requests.Writes().Total())
	return nil
}

func (d *demo) scaleUp(ctx context.Context) error {
	d.chapter(fmt.Sprintf("Applying an OxideNodeClass, a NodePool and a Deployment of %d pods", replicas))
	if err := d.Apply(ctx, workload); err != nil {
		return err
	}
	err := d.await(ctx, milestone{"Pods are pending", func(s snapshot) progress {
		return progress{done: s.pods, of: replicas, detail: "no Node can take them"}
	}})
	if err != nil {
		return err
	}
	if err := d.Apply(ctx, nodePool); err != nil {
		return err
	}
	return d.await(ctx,
		milestone{"Instances are running", func(s snapshot) progress { return progress{s.running, max(s.claims, 1), s.shapes()} }},
		milestone{"Nodes have joined", func(s snapshot) progress { return progress{done: len(s.nodes), of: s.claims} }},
		milestone{"The CCM has initialised them", func(s snapshot) progress {
			return progress{len(s.nodeIPs), s.claims, strings.Join(s.nodeIPs, ", ")}
		}},
		milestone{"Pods are running", func(s snapshot) progress { return progress{done: s.readyPods, of: replicas} }},
	)
}

func (d *demo) expose(ctx context.Context) error {
	d.chapter("Applying a Service of type LoadBalancer")
	if err := d.Apply(ctx, service); err != nil {
		return err
	}
	return d.await(ctx, milestone{"It has a floating IP", snapshot.served})
}

func (d *demo) scaleDown(ctx context.Context) error {
	d.chapter("Shrinking the Deployment to 1 pod. Karpenter checks a plan for 15 s before it acts")
	before := len(d.Rack.State().Instances)
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}}
	if err := d.Client.Patch(ctx, deployment, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"replicas":1}}`))); err != nil {
		return err
	}
	return d.await(ctx,
		milestone{"Pods have stopped", func(s snapshot) progress { return progress{done: replicas - s.pods, of: replicas - 1} }},
		milestone{"Consolidation has removed nodes", func(s snapshot) progress {
			return progress{before - len(s.rack.Instances), before - 1, s.shapes() + " left"}
		}},
		milestone{"The last pod is running", func(s snapshot) progress { return progress{done: s.readyPods, of: 1} }},
		milestone{"The Service is still served", snapshot.served},
	)
}

func (d *demo) cleanUp(ctx context.Context) error {
	d.chapter("Deleting everything")
	made := len(d.Rack.Leftovers())
	if err := d.Delete(ctx, strings.Join([]string{service, workload, nodePool}, "\n---\n")); err != nil {
		return err
	}
	err := d.await(ctx,
		milestone{"The rack has everything back", func(s snapshot) progress {
			return progress{made - len(s.leftovers), made, strings.Join(s.leftovers, ", ")}
		}},
		milestone{"The cluster has no Nodes", func(s snapshot) progress { return when(len(s.nodes)+s.claims == 0, "") }},
	)
	if touched := d.Rack.Tampered(); err == nil && len(touched) > 0 {
		return fmt.Errorf("things that the cluster does not own were changed: %s", strings.Join(touched, ", "))
	}
	return err
}

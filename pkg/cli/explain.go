package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/explain"
)

// explained maps kubectl's names of a type to its kind.
var explained = map[string]string{
	"pod": "Pod", "pods": "Pod", "po": "Pod",
	"service": "Service", "services": "Service", "svc": "Service",
	"node": "Node", "nodes": "Node", "no": "Node",
	"nodepool": "NodePool", "nodepools": "NodePool", "nodeclaim": "NodeClaim", "nodeclaims": "NodeClaim",
	"pvc": claimKind, "persistentvolumeclaim": claimKind, "persistentvolumeclaims": claimKind,
}

const claimKind = "PersistentVolumeClaim"

// subject is the object that the user names.
type subject struct{ kind, name string }

func parseSubject(args []string) (subject, error) {
	if len(args) == 1 {
		args = strings.Split(args[0], "/")
	}
	if len(args) != 2 || args[1] == "" || strings.Contains(args[0]+args[1], "/") {
		return subject{}, errors.New("name one object as TYPE/NAME or TYPE NAME, and its namespace with -n")
	}
	// This is how kubectl get -o name prints Karpenter's types.
	kind, known := explained[strings.TrimSuffix(strings.ToLower(args[0]), ".karpenter.sh")]
	if !known {
		return subject{}, fmt.Errorf("cannot explain %q: use pod, pvc, service, nodepool or node", args[0])
	}
	return subject{kind, args[1]}, nil
}

func explainCommand(a *app) *cobra.Command {
	var about subject
	return &cobra.Command{
		Use:   "explain (TYPE/NAME | TYPE NAME)",
		Short: "Say why a pod or a claim is pending, a Service unserved, a NodePool idle or a node not replaced",
		Long: `Say why a pod or a claim is pending, a Service unserved, a NodePool idle or a node not replaced, and how to fix it.

It runs Karpenter's own scheduler on what the provider publishes. It needs no Oxide login, and changes nothing.`,
		Example: `  kubectl oxide explain pod/web-7d4b9c-x2k8p -n shop
  kubectl oxide explain pvc/data-db-0 -n shop
  kubectl oxide explain svc web
  kubectl oxide explain nodepool/default
  kubectl oxide explain node/default-x7k2p -o json`,
		Args: func(_ *cobra.Command, args []string) (err error) {
			about, err = parseSubject(args)
			return err
		},
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return []string{"node", "nodepool", "pod", "pvc", "service"}, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: action(func(ctx context.Context) error {
			kube, err := a.kube()
			if err != nil {
				return err
			}
			installed, err := cluster.ReadInstallation(ctx, kube)
			if err != nil {
				return err
			}
			facts, err := explain.Read(ctx, kube, installed, a.clock)
			if err != nil {
				return err
			}
			facts.ProxyStats = a.proxyStats
			explanation, err := about.explain(ctx, facts, a.namespace())
			if err != nil {
				return err
			}
			return a.format.Write(a.Out, explanation)
		}),
	}
}

func (s subject) explain(ctx context.Context, facts *explain.Facts, namespace string) (explain.Explanation, error) {
	explainer := explain.New(ctx, facts)
	switch s.kind {
	case "Pod":
		return explainObject(ctx, facts.Kube, client.ObjectKey{Namespace: namespace, Name: s.name}, &corev1.Pod{}, explainer.Pods.Explain)
	case claimKind:
		return explainObject(ctx, facts.Kube, client.ObjectKey{Namespace: namespace, Name: s.name}, &corev1.PersistentVolumeClaim{}, facts.Volumes.Explain)
	case "Service":
		return explainObject(ctx, facts.Kube, client.ObjectKey{Namespace: namespace, Name: s.name}, &corev1.Service{}, explainer.Services.Explain)
	case "NodePool":
		return explainObject(ctx, facts.Kube, client.ObjectKey{Name: s.name}, &karpv1.NodePool{}, explainer.NodePools.Explain)
	}
	explanation, found := explainer.Nodes.Explain(ctx, s.name)
	if !found {
		return explanation, fmt.Errorf("%s %q not found", s.kind, s.name)
	}
	explanation.Kind = s.kind
	return explanation, nil
}

func explainObject[T client.Object](ctx context.Context, kube client.Reader, key client.ObjectKey, object T, explainer func(context.Context, T) explain.Explanation) (explain.Explanation, error) {
	switch err := kube.Get(ctx, key, object); {
	case err == nil:
		return explainer(ctx, object), nil
	case key.Namespace != "":
		return explain.Explanation{}, fmt.Errorf("in namespace %s: %w", key.Namespace, err)
	default:
		return explain.Explanation{}, err
	}
}

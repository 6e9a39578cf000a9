package cluster

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"text/template"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	karpenterapis "sigs.k8s.io/karpenter/pkg/apis"
	_ "sigs.k8s.io/karpenter/pkg/apis/v1" // Adds its types to client-go's scheme.

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/vpc"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis"
	_ "github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1" // Likewise.
)

//go:embed kubeadm.yaml
var kubeadmManifests string

func init() { utilruntime.Must(apiextensionsv1.AddToScheme(scheme.Scheme)) }

// installer puts into a new cluster what kubeadm and the provider's chart would.
type installer struct{ *Cluster }

// install comes before the controller manager, which would take half a minute to notice new kinds.
func (c installer) install(ctx context.Context) error {
	if err := c.imitateKubeadm(ctx); err != nil {
		return err
	}
	if !c.options.has(CRDs) {
		return nil
	}
	crds := slices.Concat(karpenterapis.CRDs, apis.CRDs)
	for _, crd := range crds {
		if err := c.Client.Create(ctx, crd.DeepCopy()); err != nil {
			return fmt.Errorf("installing the CRD %s: %w", crd.Name, err)
		}
	}
	for _, crd := range crds {
		if err := c.APIServer.await(ctx, func(context.Context) error { return c.discover(crd) }); err != nil {
			return err
		}
	}
	return nil
}

// discover succeeds once a client that starts now would find the CRD's kind.
func (c installer) discover(crd *apiextensionsv1.CustomResourceDefinition) error {
	_, lists, err := c.Clientset.Discovery().ServerGroupsAndResources()
	if err != nil {
		return err
	}
	for _, list := range lists {
		for _, resource := range list.APIResources {
			if strings.HasPrefix(list.GroupVersion, crd.Spec.Group+"/") && resource.Name == crd.Spec.Names.Plural {
				return nil
			}
		}
	}
	return fmt.Errorf("%s is not served", crd.Name)
}

type groupBinding struct{ Name, Role, Group string }

func (c installer) imitateKubeadm(ctx context.Context) error {
	const (
		joiners = "system:bootstrappers:kubeadm:default-node-token"
		csrRole = "system:certificates.k8s.io:certificatesigningrequests:"
	)
	version, err := c.Clientset.Discovery().ServerVersion()
	if err != nil {
		return fmt.Errorf("reading the API server's version: %w", err)
	}
	var manifests bytes.Buffer
	err = template.Must(template.New("kubeadm").Parse(kubeadmManifests)).Execute(&manifests, struct {
		Endpoint, CA, Version, ServiceRanges string
		ProxyMode, ControlPlane              string
		PodRanges                            []netip.Prefix
		LeaseSeconds                         int
		RealGuests                           bool
		Bindings                             []groupBinding
	}{
		Endpoint:      strings.TrimPrefix(c.Config.Host, "https://"),
		CA:            base64.StdEncoding.EncodeToString(c.Config.CAData),
		Version:       version.GitVersion,
		ServiceRanges: serviceRanges,
		ProxyMode:     c.options.proxyMode(),
		ControlPlane:  vpc.ControlPlane.String(),
		PodRanges:     vpc.PodRanges(),
		RealGuests:    c.Real != nil,
		LeaseSeconds:  int(c.options.Rack.NodeLease.Seconds()),
		Bindings: []groupBinding{
			{"kubeadm:get-nodes", "kubeadm:get-nodes", joiners},
			{"kubeadm:kubelet-bootstrap", "system:node-bootstrapper", joiners},
			{"kubeadm:node-autoapprove-bootstrap", csrRole + "nodeclient", joiners},
			{"kubeadm:node-autoapprove-certificate-rotation", csrRole + "selfnodeclient", "system:nodes"},
		},
	})
	if err != nil {
		return err
	}
	return c.Apply(ctx, manifests.String())
}

package corepatch

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// typesPerClaim is how many of the cheapest fitting types a NodeClaim lists, in place of 600.
const typesPerClaim = 20

// ShortenClaims returns a client that creates NodeClaims with their cheapest instance types, and as many of the others
// as minValues needs.
//
// Every write of a claim carries its list of types, and a launch takes the first that has room, so a long list is only
// a cost. Karpenter's own limit, MaxInstanceTypes, cuts by price alone and then gives up on the pods if minValues is no
// longer met (Truncate in pkg/cloudprovider/types.go). The cheapest shapes have few different numbers of vCPUs, so it
// would launch nothing for a NodePool that asks for many.
func ShortenClaims(kube client.Client, provider karpcloud.CloudProvider) client.Client {
	return claimShortener{Client: kube, provider: provider}
}

type claimShortener struct {
	client.Client
	provider karpcloud.CloudProvider
}

func (s claimShortener) Create(ctx context.Context, object client.Object, opts ...client.CreateOption) error {
	if claim, ok := object.(*karpv1.NodeClaim); ok {
		if err := s.shorten(ctx, claim); err != nil {
			return fmt.Errorf("shortening a NodeClaim's list of instance types: %w", err)
		}
	}
	return s.Client.Create(ctx, object, opts...)
}

func (s claimShortener) shorten(ctx context.Context, claim *karpv1.NodeClaim) error {
	at := slices.IndexFunc(claim.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool {
		return r.Key == corev1.LabelInstanceTypeStable && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) > typesPerClaim
	})
	if at < 0 {
		return nil
	}
	nodePool := &karpv1.NodePool{}
	if err := s.Get(ctx, client.ObjectKey{Name: claim.Labels[karpv1.NodePoolLabelKey]}, nodePool); err != nil {
		return err
	}
	// A static NodePool's list is the user's own, and has not been matched with the other requirements.
	if nodePool.Spec.Replicas != nil {
		return nil
	}
	types, err := s.provider.GetInstanceTypes(ctx, nodePool)
	if err != nil {
		return err
	}
	requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	types = slices.DeleteFunc(types, func(it *karpcloud.InstanceType) bool {
		return !requirements.Get(corev1.LabelInstanceTypeStable).Has(it.Name)
	})
	if len(types) > typesPerClaim {
		claim.Spec.Requirements[at].Values = shortlist(karpcloud.InstanceTypes(types).OrderByPrice(requirements), requirements)
	}
	return nil
}

func shortlist(cheapestFirst karpcloud.InstanceTypes, requirements scheduling.Requirements) []string {
	names := sets.New[string]()
	for _, it := range cheapestFirst[:typesPerClaim] {
		names.Insert(it.Name)
	}
	for key, requirement := range requirements {
		seen := sets.New[string]()
		for _, it := range cheapestFirst {
			if requirement.MinValues() == nil || seen.Len() >= *requirement.MinValues() {
				break
			}
			if values := it.Requirements.Get(key).Intersection(requirement).Values(); !seen.HasAll(values...) {
				seen.Insert(values...)
				names.Insert(it.Name)
			}
		}
	}
	return sets.List(names)
}

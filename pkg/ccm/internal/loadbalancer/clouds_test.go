package loadbalancer

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const betaPrefix servicespec.Annotation = "service.beta.kubernetes.io/"

var internalOnAWS = annotated(betaPrefix+"aws-load-balancer-internal", "true")

func TestOtherCloudsInternalAnnotationsChooseTheInternalPool(t *testing.T) {
	for _, test := range []struct {
		key         servicespec.Annotation
		value, pool string
	}{
		{betaPrefix + "aws-load-balancer-internal", "true", "private"},
		{betaPrefix + "aws-load-balancer-internal", "0.0.0.0/0", "private"},
		{betaPrefix + "aws-load-balancer-internal", "false", "default"},
		{betaPrefix + "aws-load-balancer-scheme", "internal", "private"},
		{betaPrefix + "aws-load-balancer-scheme", "internet-facing", "default"},
		{betaPrefix + "azure-load-balancer-internal", "true", "private"},
		{"networking.gke.io/load-balancer-type", "Internal", "private"},
		{"cloud.google.com/load-balancer-type", "internal", "private"},
		{betaPrefix + "oci-load-balancer-internal", "true", "private"},
		{"oci-network-load-balancer.oraclecloud.com/internal", "true", "private"},
	} {
		run(t, func(w *world) {
			w.addNodes("a")
			w.serve("web", 443, annotated(test.key, test.value))
			w.must(want(string(test.key)+": "+test.value, w.address("web").Pool, test.pool))
			w.wantNoEvent("Warning", string(test.key))
		}, internalPool)
	}
}

func TestInternalElsewhereNeverGetsAPublicAddress(t *testing.T) {
	noPools := func(*Settings, *rack.Config) {}
	for why, test := range map[string]struct {
		edit  serviceEdit
		pools func(*Settings, *rack.Config)
	}{
		"names no pool of IPv4":  {func(*corev1.Service) {}, noPools},
		"--internal-ip-pools":    {annotated(servicespec.FloatingIPVersion, "v4"), noPools},
		"pool default is not in": {annotated(servicespec.FloatingIPPool, "default"), internalPool},
		"chooses the address":    {annotated(servicespec.FloatingIP, "198.18.0.77"), internalPool},
		"must name its pool":     {annotated(servicespec.Type, "Routed"), internalPool},
	} {
		run(t, func(w *world) {
			w.addNodes("a")
			w.addService("web", 443, internalOnAWS, test.edit)
			w.wait(time.Minute)
			w.wantEvent("web Warning", "aws-load-balancer-internal", why)
			w.must(want(why, len(w.allExternals()), 0))
		}, test.pools)
	}
}

func TestInternalElsewhereOverridesTheDefaultTypeAndYieldsToOurAnnotation(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("inside", 80, internalOnAWS)
		w.serve("named", 81, internalOnAWS, annotated(servicespec.FloatingIPPool, "private"))
		w.serve("outside", 82, internalOnAWS, annotated(servicespec.Internal, "false"), annotated(servicespec.Type, "FloatingIP"))
		w.must(want("pools", []string{w.address("inside").Pool, w.address("named").Pool, w.address("outside").Pool}, []string{"private", "private", "default"}))
	}, internalPool, func(s *Settings, _ *rack.Config) { s.DefaultAddressType = servicespec.RoutedType })
}

func TestInternalElsewhereKeepsTheAddressThatItHas(t *testing.T) {
	for _, pools := range [][]string{nil, {"private"}} {
		run(t, func(w *world) {
			w.addNodes("a")
			w.serve("web", 443)
			w.wantNoWrites(2*time.Minute, func() {
				w.editService("web", internalOnAWS)
				w.wait(time.Minute)
				w.restart()
			})
			w.wantEvent("web Warning AddressNotInternal", w.address("web").IP.String())
			w.must(errors.Join(w.served("web", "a")(), want("pool", w.address("web").Pool, "default")))
			if pools != nil {
				w.editService("web", annotated(servicespec.Internal, "true"))
				w.wait(10 * time.Second)
				w.must(want("pool", w.address("web").Pool, "private"))
			}
		}, func(s *Settings, _ *rack.Config) { s.InternalPools = pools })
	}
}

func TestInternalElsewhereDoesNotJoinAPublicAddress(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443, annotated(servicespec.SharedAddress, "front"))
		w.addService("admin", 8443, annotated(servicespec.SharedAddress, "front"), internalOnAWS)
		w.wait(time.Minute)
		w.wantEvent("admin Warning", "makes it internal, and Service web is not")
		w.must(want("addresses", len(w.service("admin").Status.LoadBalancer.Ingress), 0))
	}, internalPool)
}

func TestIgnoredAnnotationsGetOneEvent(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443, annotated(betaPrefix+"aws-load-balancer-type", "nlb"), annotated(betaPrefix+"oci-load-balancer-ssl-ports", "443"))
		w.serve("plain", 80, annotated(corev1.AnnotationLoadBalancerSourceRangesKey, "10.0.0.0/8"), annotated("example.com/team", "shop"))
		w.wait(10 * time.Minute)
		w.wantEvent("web Warning AnnotationsIgnored", "aws-load-balancer-type", "ssl-ports (use k8s.oxide/tls-ports)", "kubectl oxide convert")
		w.must(want("Events", len(w.eventsWith("AnnotationsIgnored")), 1))
	})
}

package servicespec

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
)

// The marks of addresses and firewall rules all have the kind Service. They are stored on users' racks:
//
//	                       name=        uid=
//	a Service's own        shop/web     <its UID>
//	its second address     shop/web#2   <its UID>#2
//	shared under key dns   shop/@dns    shop/@dns
//
// A shared address outlasts each of its Services, so its namespace and key are its identity.
// Firewall rules always have a Service's own mark, as sharers open different ports to different sources.
const (
	sharedPrefix   = "@"
	indexSeparator = "#"
)

// OwnMark returns the mark of a Service's first address.
func OwnMark(cluster string, service *corev1.Service) ownership.Mark {
	return ownership.Mark{Cluster: cluster, Kind: ownership.Service, Name: service.Namespace + "/" + service.Name, UID: service.UID}
}

// SharedMark returns the mark of the first address that is shared under a key.
func SharedMark(cluster, namespace, key string) ownership.Mark {
	name := namespace + "/" + sharedPrefix + key
	return ownership.Mark{Cluster: cluster, Kind: ownership.Service, Name: name, UID: types.UID(name)}
}

// WithIndex turns the mark of a first address into that of another, counted from 0.
func WithIndex(first ownership.Mark, index int) ownership.Mark {
	if index > 0 {
		suffix := indexSeparator + strconv.Itoa(index+1)
		first.Name, first.UID = first.Name+suffix, first.UID+types.UID(suffix)
	}
	return first
}

// SplitIndex undoes WithIndex.
func SplitIndex(mark ownership.Mark) (first ownership.Mark, index int) {
	name, suffix, _ := strings.Cut(mark.Name, indexSeparator)
	number, err := strconv.Atoi(suffix)
	if err != nil || number < 2 || number > MaxCount {
		return mark, 0
	}
	mark.Name, mark.UID = name, types.UID(strings.TrimSuffix(string(mark.UID), indexSeparator+suffix))
	return mark, number - 1
}

// SplitName returns whom a mark names: a Service, or else a shared key.
func SplitName(mark ownership.Mark) (namespace, service, sharedKey string) {
	first, _ := SplitIndex(mark)
	namespace, name, _ := strings.Cut(first.Name, "/")
	if key, shared := strings.CutPrefix(name, sharedPrefix); shared {
		return namespace, "", key
	}
	return namespace, name, ""
}

// IsOwner reports whether a mark of this cluster's names a Service, or the key under which it shares an address.
func IsOwner(service *corev1.Service, mark ownership.Mark) bool {
	first, _ := SplitIndex(mark)
	if namespace, _, key := SplitName(mark); key != "" {
		return first.UID == types.UID(first.Name) && namespace == service.Namespace && key == (&parser{service: service}).value(SharedAddress)
	}
	return first.UID == service.UID
}

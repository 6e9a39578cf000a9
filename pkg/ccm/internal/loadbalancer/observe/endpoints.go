package observe

import (
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

const serviceIndex = "service"

type sliceDigest struct {
	metav1.ObjectMeta
	service        string
	ready, serving []string
}

func digestSlice(slice *discoveryv1.EndpointSlice) *sliceDigest {
	digest := &sliceDigest{ObjectMeta: identity(slice), service: slice.Labels[discoveryv1.LabelServiceName]}
	for _, endpoint := range slice.Endpoints {
		switch {
		case endpoint.NodeName == nil:
		case ptr.Deref(endpoint.Conditions.Ready, true):
			digest.ready = append(digest.ready, *endpoint.NodeName)
		case ptr.Deref(endpoint.Conditions.Serving, false):
			digest.serving = append(digest.serving, *endpoint.NodeName)
		}
	}
	return digest
}

func indexSlice(item any) ([]string, error) {
	slice := item.(*sliceDigest)
	return []string{slice.Namespace + "/" + slice.service}, nil
}

// Endpoints returns the nodes with a ready endpoint of a Service, and those with one that is terminating but still serves.
func (w *Watches) Endpoints(namespace, service string) (ready, draining sets.Set[string]) {
	ready, draining = sets.New[string](), sets.New[string]()
	for _, slice := range byIndex[*sliceDigest](w.slices, serviceIndex, namespace+"/"+service) {
		ready.Insert(slice.ready...)
		draining.Insert(slice.serving...)
	}
	return ready, draining
}

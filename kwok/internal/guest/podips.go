package guest

import (
	"net/netip"

	"k8s.io/apimachinery/pkg/types"
)

// ipList has the shape in which a template sees a pod's status.podIPs.
type ipList []map[string]string

func (l ipList) with(address netip.Addr) ipList {
	return append(l, map[string]string{"ip": address.String()})
}

func (r *podRunner) hostIPs(node string) (ips ipList) {
	for _, address := range r.addresses(node) {
		ips = ips.with(address)
	}
	return ips
}

// assignIPs gives a pod an address in each family that its node has. None is used twice.
func (r *podRunner) assignIPs(node, pod string) (ips ipList) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if assigned := r.podIPs[types.UID(pod)]; assigned != nil {
		return assigned
	}
	for _, address := range r.addresses(node) {
		last := &r.lastV4
		if address.Is6() {
			last = &r.lastV6
		}
		*last = last.Next()
		ips = ips.with(*last)
	}
	r.podIPs[types.UID(pod)] = ips
	return ips
}

func (r *podRunner) forgetIPs(pod types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.podIPs, pod)
}

func (r *podRunner) addresses(node string) []netip.Addr {
	if k := r.guests.kubelet(node); k != nil {
		return primaryAddresses(k.instance)
	}
	return nil
}

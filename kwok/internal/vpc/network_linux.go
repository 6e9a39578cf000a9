package vpc

import (
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"strconv"
	"sync"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/namespace"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// Network is the router and its links.
type Network struct {
	rack         *rack.Rack
	site, router *namespace.Net

	mu sync.Mutex
	// ports is by instance ID.
	ports   map[string]*Port
	applied string
	// holders has the instance ID that each external address was last translated for.
	holders map[netip.Addr]string
}

// Port is a guest's link to the router, for one boot.
type Port struct {
	*namespace.Net
	// Pods is the guest's share of [Pods].
	Pods netip.Prefix

	link    string
	private netip.Addr
}

// New puts the site's addresses in this process's namespace, which must have been made for it.
func New(r *rack.Rack) (n *Network, err error) {
	if err := checkRanges(r.Config()); err != nil {
		return nil, err
	}
	n = &Network{rack: r, ports: map[string]*Port{}}
	if n.site, err = namespace.OwnNet(); err != nil {
		return nil, err
	}
	if n.router, err = namespace.NewNet(); err != nil {
		return nil, err
	}
	errs := []error{
		n.site.IP("link set lo up\nlink add name rack up type veth peer name %s netns %s", uplink, n.router.Path()),
		n.router.IP("link set lo up\nlink set %s up\naddress add %s dev lo\nroute add blackhole default", uplink, gateway),
	}
	for _, address := range site {
		errs = append(errs, n.site.IP("address add %s dev rack", address), n.router.IP("route add %s dev %s", address, uplink))
	}
	errs = append(errs, n.site.IP("route add default via %s dev rack onlink src %s", gateway, Client), n.Sync())
	if err := errors.Join(errs...); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func checkRanges(config rack.Config) error {
	var ranges []string
	for _, pool := range config.Pools {
		ranges = append(ranges, pool.CIDR)
	}
	for _, subnet := range config.Subnets {
		ranges = append(ranges, subnet.IPv4)
	}
	for _, text := range ranges {
		prefix, _ := netip.ParsePrefix(text) // One that is left out overlaps nothing.
		taken := prefix.Overlaps(Pods) || prefix.Contains(gateway)
		for _, address := range site {
			taken = taken || prefix.Contains(address)
		}
		if taken {
			return fmt.Errorf("real guests need %s, %s and %s for themselves: change %s in the rack file", Pods, gateway, site, text)
		}
	}
	return nil
}

// Close leaves the site's namespace ready for another network.
func (n *Network) Close() {
	_ = n.site.IP("link del rack") // It is missing only if New failed.
	n.site.Close()
	n.router.Close()
}

// Connect makes a namespace with the instance's primary IPv4 address. Guests that boot again should keep their
// number, from 1 to 255, since it picks the range that their pods have addresses from.
func (n *Network) Connect(instance rack.Instance, number uint8) (*Port, error) {
	if len(instance.NICs) == 0 || !instance.NICs[0].IPv4.IsValid() {
		return nil, errors.New("a real guest needs an IPv4 address")
	}
	net, err := namespace.NewNet()
	if err != nil {
		return nil, err
	}
	pods := Pods.Addr().As4()
	pods[2] = number
	p := &Port{Net: net, Pods: netip.PrefixFrom(netip.AddrFrom4(pods), 24), link: fmt.Sprint("guest", number), private: instance.NICs[0].IPv4}
	n.mu.Lock()
	n.ports[instance.ID] = p
	n.mu.Unlock()
	// The firewall comes first, so that the link is never without it.
	err = errors.Join(n.Sync(),
		n.router.IP("link add name %[1]s up type veth peer name eth0 netns %[2]s\nroute add %[3]s dev %[1]s\nroute add %[4]s via %[3]s",
			p.link, p.Path(), p.private, p.Pods),
		p.IP("link set lo up\nlink set eth0 up\naddress add %s dev eth0\nroute add default via %s dev eth0 onlink", p.private, gateway),
		n.site.IP("route replace %s via %s dev rack onlink src %s", p.private, gateway, ControlPlane),
		n.site.IP("route replace %s via %s dev rack onlink src %s", p.Pods, gateway, ControlPlane))
	if err != nil {
		n.Disconnect(instance.ID)
		return nil, err
	}
	return p, nil
}

// Disconnect pulls a guest's cable. Whoever had a connection to it hears nothing more.
func (n *Network) Disconnect(instanceID string) {
	n.mu.Lock()
	p := n.ports[instanceID]
	delete(n.ports, instanceID)
	n.mu.Unlock()
	if p != nil {
		_ = n.router.IP("link del %s", p.link) // It is missing only if Connect failed.
		p.Close()
	}
}

// Sync makes the router do what the rack's state says.
func (n *Network) Sync() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	state := n.rack.State()
	var guests []guest
	holders := map[netip.Addr]string{}
	for _, instance := range state.Instances {
		if p := n.ports[instance.ID]; p != nil {
			g := guest{Instance: instance, link: p.link, pods: p.Pods}
			guests = append(guests, g)
			for _, address := range g.external() {
				holders[address] = instance.ID
			}
		}
	}
	rules := ruleset(guests, state.Firewall)
	if rules == n.applied {
		return nil
	}
	if _, err := n.router.Run(rules, "nft", "--file", "-"); err != nil {
		return err
	}
	var errs []error
	for address, was := range n.holders {
		if holders[address] != was {
			errs = append(errs, n.forget("--orig-dst", address), n.forget("--reply-dst", address))
		}
	}
	n.applied, n.holders = rules, holders
	return errors.Join(errs...)
}

// forget ends the translation of open connections. Linux would keep it up, and the rack's switch does not.
func (n *Network) forget(field string, address netip.Addr) error {
	_, err := n.router.Run("", "conntrack", "--delete", field, address.String())
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return nil // There were none.
	}
	return err
}

var packetCount = regexp.MustCompile(`packets (\d+)`)

// Denied counts the packets that the firewall has dropped.
func (n *Network) Denied() (int, error) {
	output, err := n.router.Run("", "nft", "list", "counter", "ip", "rack", "denied")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(packetCount.FindStringSubmatch(output)[1])
}

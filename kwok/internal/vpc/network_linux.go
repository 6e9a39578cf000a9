package vpc

import (
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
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
	// routes has the guest's private address for each external subnet that the router has a route to.
	routes map[netip.Prefix]netip.Addr
}

// Port is a guest's link to the router, for one boot.
type Port struct {
	*namespace.Net
	// Pods is the guest's share of [PodRanges], for each family that it has.
	Pods []netip.Prefix

	number uint8
	// up is set once the link exists, and can have routes.
	up bool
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
		n.router.IP("link set lo up\nlink set %[1]s up\naddress add %[2]s dev lo\naddress add %[3]s/64 dev %[1]s nodad\n"+
			"route add blackhole 0.0.0.0/0\nroute add blackhole ::/0", uplink, ipv4.gateway, ipv6.gateway),
	}
	for _, f := range families {
		for _, address := range f.site() {
			errs = append(errs, n.site.IP("address add %s dev rack %s", address, f.flags), n.router.IP("route add %s dev %s", address, uplink))
		}
		errs = append(errs, n.site.IP("route add default via %s dev rack onlink src %s", f.gateway, f.outside[0]))
	}
	errs = append(errs, n.Sync())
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
	for _, pool := range config.SubnetPools {
		ranges = append(ranges, pool.CIDR)
	}
	for _, subnet := range config.Subnets {
		ranges = append(ranges, subnet.IPv4, subnet.IPv6)
	}
	for _, text := range ranges {
		prefix, _ := netip.ParsePrefix(text) // One that is left out overlaps nothing.
		for _, f := range families {
			if f.needs(prefix) {
				return fmt.Errorf("real guests need %s, %s and %s for themselves: change %s in the rack file", f.pods, f.gateway, f.site(), text)
			}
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

// Connect makes a namespace with the instance's primary addresses. Guests that boot again should keep their
// number, from 1 to 255, since it picks the range that their pods have addresses from.
func (n *Network) Connect(instance rack.Instance, number uint8) (*Port, error) {
	if len(instance.NICs) == 0 || !instance.NICs[0].IPv4.IsValid() {
		return nil, errors.New("a real guest needs an IPv4 address")
	}
	net, err := namespace.NewNet()
	if err != nil {
		return nil, err
	}
	p := &Port{Net: net, number: number}
	n.mu.Lock()
	n.ports[instance.ID] = p
	n.mu.Unlock()
	// The firewall comes first, so that the link is never without it.
	if err = errors.Join(n.Sync(), n.wire(p, instance)); err == nil {
		n.mu.Lock()
		p.up = true
		n.mu.Unlock()
		err = n.Sync()
	}
	if err != nil {
		n.Disconnect(instance.ID)
		return nil, err
	}
	return p, nil
}

// wire makes a port's link, with its addresses and routes.
func (n *Network) wire(p *Port, instance rack.Instance) error {
	errs := []error{
		n.router.IP("link add name %[1]s up type veth peer name eth0 netns %[2]s\naddress add %[3]s/64 dev %[1]s nodad", linkOf(p.number), p.Path(), ipv6.gateway),
		p.IP("link set lo up\nlink set eth0 up"),
	}
	for _, f := range families {
		g := guest{Instance: instance, family: f, number: p.number}
		if !g.private().IsValid() {
			continue
		}
		p.Pods = append(p.Pods, g.pods())
		errs = append(errs,
			n.router.IP("route add %[2]s dev %[1]s\nroute add %[3]s via %[2]s dev %[1]s", g.link(), g.private(), g.pods()),
			p.IP("address add %s dev eth0 %s\nroute add default via %s dev eth0 onlink", g.private(), f.flags, f.gateway),
			n.site.IP("route replace %[1]s %[3]s\nroute replace %[2]s %[3]s", g.private(), g.pods(),
				fmt.Sprintf("via %s dev rack onlink src %s", f.gateway, f.controlPlane)))
	}
	return errors.Join(errs...)
}

// Disconnect pulls a guest's cable. Whoever had a connection to it hears nothing more.
func (n *Network) Disconnect(instanceID string) {
	n.mu.Lock()
	p := n.ports[instanceID]
	delete(n.ports, instanceID)
	n.mu.Unlock()
	if p != nil {
		_ = n.router.IP("link del %s", linkOf(p.number)) // It is missing only if Connect failed.
		p.Close()
	}
}

// Sync makes the router do what the rack's state says.
func (n *Network) Sync() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	state := n.rack.State()
	var rules string
	holders, routes := map[netip.Addr]string{}, map[netip.Prefix]netip.Addr{}
	for _, f := range families {
		guests := n.guests(state, f)
		rules += table{f, guests, state.Firewall}.String()
		for _, g := range guests {
			for _, address := range g.external() {
				holders[address] = g.ID
			}
			for _, subnet := range g.routed() {
				if n.ports[g.ID].up {
					routes[subnet] = g.private()
				}
			}
		}
	}
	return errors.Join(n.apply(rules, holders), n.route(routes))
}

// guests returns the connected instances that have a family.
func (n *Network) guests(state rack.State, f family) (guests []guest) {
	for _, instance := range state.Instances {
		if p := n.ports[instance.ID]; p != nil {
			if g := (guest{instance, f, p.number, state.Switch}); g.private().IsValid() {
				guests = append(guests, g)
			}
		}
	}
	return guests
}

// route touches only the routes that differ, so that no other subnet loses a packet.
func (n *Network) route(routes map[netip.Prefix]netip.Addr) error {
	var commands []string
	for subnet := range n.routes {
		if _, kept := routes[subnet]; !kept {
			// The route is gone already if its link is, and deleting one that is missing would fail.
			commands = append(commands, fmt.Sprintf("route replace blackhole %[1]s\nroute del %[1]s", subnet))
		}
	}
	for subnet, private := range routes {
		if n.routes[subnet] != private {
			commands = append(commands, fmt.Sprintf("route replace %s via %s", subnet, private))
		}
	}
	if len(commands) == 0 {
		return nil
	}
	if err := n.router.IP("%s", strings.Join(commands, "\n")); err != nil {
		return err
	}
	n.routes = routes
	return nil
}

// apply loads the rules in one transaction.
func (n *Network) apply(rules string, holders map[netip.Addr]string) error {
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
func (n *Network) Denied() (total int, err error) {
	output, err := n.router.Run("", "nft", "list", "counters")
	for _, match := range packetCount.FindAllStringSubmatch(output, -1) {
		count, _ := strconv.Atoi(match[1]) // It is all digits.
		total += count
	}
	return total, err
}

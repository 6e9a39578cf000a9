package rack

import (
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
)

// nexus is the API server, named as Oxide's is: the objects of the silo, and the rules for making them, with a file for
// each resource. Requests and the methods of [Rack] both end here, with the rack locked.
type nexus struct {
	config     Config
	random     *random
	timers     *timers
	capacity   *capacity
	lifecycle  *lifecycle
	faults     *faults
	watchers   *watchers
	rackSwitch *rackSwitch

	rackID, siloID string
	users          []*user
	project        *project
	projectHidden  bool
	tampered       []string
	updateEnds     time.Time
	copier         func(Copy) error

	projects    table[*project]
	instances   table[*instance]
	disks       table[*disk]
	images      table[*image]
	snapshots   table[*snapshot]
	groups      table[*group]
	vpcs        table[*vpc]
	subnets     table[*subnet]
	nics        table[*nic]
	pools       table[*pool]
	floatingIPs table[*floatingIP]
	sshKeys     table[*sshKey]

	subnetPools     table[*subnetPool]
	externalSubnets table[*externalSubnet]
}

func newNexus(cfg Config, now time.Time) *nexus {
	nx := &nexus{config: cfg, random: newRandom(cfg.Seed), faults: &faults{}, watchers: &watchers{}, rackSwitch: &rackSwitch{others: cfg.OtherSwitchEntries}}
	nx.timers = &timers{now: now, added: nx.watchers.wake}
	nx.capacity = &capacity{quota: cfg.Quota, random: nx.random}
	nx.lifecycle = &lifecycle{cfg.Latency.withDefaults(), nx.timers, nx.capacity, nx.faults, nx.watchers, nx.random}
	nx.projects.kind, nx.instances.kind, nx.disks.kind, nx.images.kind = "project", "instance", "disk", "image"
	nx.snapshots.kind, nx.groups.kind, nx.vpcs.kind, nx.subnets.kind = "snapshot", "anti-affinity-group", "vpc", "vpc-subnet"
	nx.pools.kind, nx.floatingIPs.kind, nx.sshKeys.kind = "ip-pool", "floating-ip", "ssh-key"
	nx.subnetPools.kind, nx.externalSubnets.kind = "subnet-pool", "external-subnet"
	return nx
}

func (nx *nexus) newIdentity(p *project, name, description string) identity {
	id := identity{ID: nx.random.newID(), Name: name, Description: description, TimeCreated: nx.timers.now, TimeModified: nx.timers.now, project: p}
	if p != nil {
		id.parent = p.ID
	}
	return id
}

// random is the one source of IDs, tokens and placement, so that a seed repeats them all.
type random struct {
	*rand.Rand
	source *rand.ChaCha8
}

func newRandom(seed uint64) *random {
	if seed == 0 {
		seed = rand.Uint64()
	}
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	source := rand.NewChaCha8(key)
	return &random{rand.New(source), source}
}

func (r *random) newID() string { return uuid.Must(uuid.NewRandomFromReader(r.source)).String() }

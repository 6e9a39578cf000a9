// Package rack simulates the API of an Oxide rack, awkward parts included, for tests and what-if runs.
//
// A [Rack] is an [http.Handler] and, for use without a socket, an [http.RoundTripper]. It starts no
// goroutine and needs no closing: whatever has come due on its clock happens when it is next looked at.
package rack

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/google/uuid"
	"k8s.io/utils/clock"
)

// Rack is one silo of a simulated rack. It is safe for concurrent use.
type Rack struct {
	config Config
	clock  clock.Clock
	token  string

	mu     sync.Mutex
	now    time.Time
	agenda []task
	source *rand.ChaCha8
	random *rand.Rand

	rackID, siloID          string
	quota, used, otherUsage Resources
	sleds                   []*sled
	users                   []*user
	project                 *project
	projectHidden           bool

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

	faults       []*Fault
	sticky       []*Stuck
	stuckCreates []func()
	hook         func(Call) error
	watchers     []*watcher
	requests     map[RequestCount]int
	tampered     []string
}

// New builds a rack. Latencies that hold a request are slept on clk, which moves a fake clock forward.
func New(cfg Config, clk clock.Clock) (*Rack, error) {
	if err := cfg.checkSettings(); err != nil {
		return nil, err
	}
	source := newSource(cfg.Seed)
	r := &Rack{
		config: cfg, clock: clk, now: clk.Now().UTC(), source: source, random: rand.New(source),
		quota: cfg.Quota, requests: map[RequestCount]int{},
	}
	r.projects.kind, r.instances.kind, r.disks.kind, r.images.kind = "project", "instance", "disk", "image"
	r.snapshots.kind, r.groups.kind, r.vpcs.kind, r.subnets.kind = "snapshot", "anti-affinity-group", "vpc", "vpc-subnet"
	r.pools.kind, r.floatingIPs.kind, r.sshKeys.kind = "ip-pool", "floating-ip", "ssh-key"
	if err := r.populate(); err != nil {
		return nil, err
	}
	return r, nil
}

// Config returns the configuration that the rack was built from.
func (r *Rack) Config() Config { return r.config }

// Token returns the API token that the rack began with.
func (r *Rack) Token() string { return r.token }

// Project returns the name of the project.
func (r *Rack) Project() string { return r.config.Project }

func newSource(seed uint64) *rand.ChaCha8 {
	if seed == 0 {
		seed = rand.Uint64()
	}
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	return rand.NewChaCha8(key)
}

func (r *Rack) newID() string { return uuid.Must(uuid.NewRandomFromReader(r.source)).String() }

// task is a change that the rack makes by itself.
type task struct {
	due time.Time
	run func()
}

// lock takes the rack's mutex and catches up with the clock. It returns the way to unlock.
func (r *Rack) lock() func() {
	now := r.clock.Now().UTC()
	r.mu.Lock()
	if now.Before(r.now) {
		now = r.now
	}
	for len(r.agenda) > 0 && !r.agenda[0].due.After(now) {
		next := r.agenda[0]
		r.agenda = r.agenda[1:]
		r.now = next.due
		next.run()
	}
	r.now = now
	return r.mu.Unlock
}

// schedule never runs a task at once, so a reply shows the state before it even with no latency.
func (r *Rack) schedule(wait time.Duration, run func()) {
	due := r.now.Add(wait)
	at := sort.Search(len(r.agenda), func(i int) bool { return r.agenda[i].due.After(due) })
	r.agenda = slices.Insert(r.agenda, at, task{due, run})
	r.wakeWatchers()
}

package plan

import (
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

var (
	start = time.Unix(1000, 0)
	// ips holds the private IPs of nodes and the floating IPs of Services, by name.
	ips = map[string]string{"a": "10.0.0.1", "b": "10.0.0.2", "web": "192.0.2.1", "api": "192.0.2.2"}
)

// situation is nodes a and b, and a Service named web on port 443 that a serves.
type situation struct {
	a, b      *nodes.Node
	services  []*corev1.Service
	addresses []ipam.Address
	endpoints nodes.Endpoints
	// state is web's.
	state State
}

type edit func(*situation)

func newSituation(edits ...edit) *situation {
	node := func(name string) *nodes.Node {
		return &nodes.Node{
			Node:     placement.Node{Name: name, Families: placement.IPv4, FreeSlots: 32},
			Instance: nodes.Instance{InstanceID: name, State: oxide.Running, InternalIPs: []netip.Addr{netip.MustParseAddr(ips[name])}},
		}
	}
	s := &situation{a: node("a"), b: node("b")}
	s.addService("web", "a")
	for _, change := range edits {
		change(s)
	}
	return s
}

func (s *situation) addService(name, holder string) {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Finalizers: []string{servicehelpers.LoadBalancerCleanupFinalizer}},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 443}}},
	}
	show(service, name, holder)
	mark := servicespec.OwnMark("here", service).String()
	s.services = append(s.services, service)
	s.addresses = append(s.addresses, ipam.Address{ID: name, Description: mark, IP: netip.MustParseAddr(ips[name]), InstanceID: holder})
}

func show(service *corev1.Service, names ...string) {
	service.Status.LoadBalancer.Ingress = nil
	for _, name := range names {
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: ips[name]})
	}
}

// plan returns web's Frontend.
func (s *situation) plan(now time.Time) *Frontend {
	members := []Member{{Service: s.services[0], Endpoints: s.endpoints}}
	for _, service := range s.services[1:] {
		members = append(members, Member{Service: service})
	}
	frontends := Group(Cluster{ID: "here"}, members, s.addresses, func(key Key) State { return map[Key]State{"web": s.state}[key] })
	snapshot := nodes.NewSnapshot([]*nodes.Node{s.a, s.b}, nil)
	Assign(frontends, s.addresses, ipam.Policy{}, snapshot)
	Place(frontends, snapshot, nodes.Silence{}, nil, now)
	return frontends[0]
}

// status gives the addresses in web's next status by name.
func status(f *Frontend) string {
	var names []string
	for _, ip := range Shown(f.Publish(f.Members[0], Readiness{}, start).Service) {
		for name, text := range ips {
			if text == ip.String() {
				names = append(names, name)
			}
		}
	}
	return strings.Join(names, " ")
}

func aIsDisrupted(s *situation) { s.a.Lifecycle = placement.Disrupted }
func aIsDown(s *situation)      { s.a.Health = placement.Unhealthy }
func bIsDown(s *situation)      { s.b.Health = placement.Unhealthy }

func attachedTo(node string) edit { return func(s *situation) { s.addresses[0].InstanceID = node } }

func local(ready string, draining ...string) edit {
	return func(s *situation) {
		s.services[0].Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		s.endpoints = nodes.Endpoints{Ready: sets.New(ready), Draining: sets.New(draining...)}
	}
}

func TestPlan(t *testing.T) {
	type outcome struct {
		target string
		phase  Phase
		status string
	}
	apiOn := func(node string) edit { return func(s *situation) { s.addService("api", node) } }
	for name, tc := range map[string]struct {
		edits []edit
		want  outcome
	}{
		"a served address stays":                  {nil, outcome{"a", Idle, "web a"}},
		"a serving holder is left with notice":    {[]edit{aIsDisrupted}, outcome{"b", Announcing, "web a b"}},
		"a dead holder is left at once":           {[]edit{aIsDown}, outcome{"b", Switching, "web a"}},
		"with nowhere to go, the address waits":   {[]edit{aIsDown, bIsDown}, outcome{"a", Idle, "web a"}},
		"the only other node has the port in use": {[]edit{aIsDisrupted, apiOn("b")}, outcome{"a", Idle, "web a"}},
		"a detached address is attached again":    {[]edit{attachedTo("")}, outcome{"a", Switching, "web"}},
		"the status follows a move by hand":       {[]edit{attachedTo("b")}, outcome{"b", Attached, "web b"}},
		"but not onto another Service's port":     {[]edit{attachedTo("b"), apiOn("b")}, outcome{"a", Switching, "web"}},
		"a draining endpoint still serves":        {[]edit{local("b", "a")}, outcome{"b", Announcing, "web a b"}},
		"an endpoint that has gone does not":      {[]edit{local("b")}, outcome{"b", Switching, "web a"}},
		"of two that clash, the edited one goes": {
			[]edit{apiOn("a"), func(s *situation) { s.state.ServedPorts = []servicespec.Port{servicespec.NewPort(80, "")} }},
			outcome{"b", Switching, "web"},
		},
		"a Service that is going does not move": {
			[]edit{aIsDown, func(s *situation) { s.services[0].DeletionTimestamp = new(metav1.NewTime(start)) }}, outcome{"a", Idle, "web a"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newSituation(tc.edits...).plan(start)
			f.State.Move = f.State.Move.Next(Planned, f, start)
			if got := (outcome{f.Target.Name, f.State.Move.Phase, status(f)}); got != tc.want {
				t.Errorf("got %+v, want %+v", got, tc.want)
			}
		})
	}
}

// step is an event, some time after the start, and what should follow. Its edits come before a Planned.
type step struct {
	after  time.Duration
	event  Event
	phase  Phase
	status string
	edits  []edit
}

func TestMove(t *testing.T) {
	announce := []step{{0, Planned, Announcing, "web a b", []edit{aIsDisrupted}}, {0, StatusWritten, Announced, "web a b", nil}}
	for name, tc := range map[string]struct {
		steps []step
		want  []MoveKind
	}{
		"a planned move waits for kube-proxy": {slices.Concat(announce, []step{
			{time.Second, Planned, Announced, "web a b", nil},
			{time.Second, StatusWritten, Announced, "web a b", nil},
			{proxyLag, Planned, Switching, "web a b", nil},
			{proxyLag, Switched, Attached, "web b", nil},
			{proxyLag, StatusWritten, Idle, "web b", nil},
		}), []MoveKind{PlannedMove}},
		"a failover does not": {[]step{
			{0, Planned, Switching, "web a", []edit{aIsDown}},
			{0, Switched, Attached, "web b", nil},
			{0, StatusWritten, Idle, "web b", nil},
		}, []MoveKind{Failover}},
		"nor does a planned move whose holder dies": {slices.Concat(announce, []step{
			{0, Planned, Switching, "web a", []edit{aIsDown}},
		}), nil},
		"a move that is called off takes its announcement back": {slices.Concat(announce, []step{
			{0, Planned, Idle, "web a", []edit{func(s *situation) { s.a.Lifecycle = placement.Lasting }}},
			{0, StatusWritten, Idle, "web a", nil},
		}), nil},
		"an announcement that may be lost is made again": {slices.Concat(announce, []step{
			{0, StatusFailed, Idle, "web a", nil},
			{proxyLag, Planned, Announcing, "web a b", nil},
		}), nil},
		"a refused detach keeps the announcement": {slices.Concat(announce, []step{
			{proxyLag, Planned, Switching, "web a b", nil},
			{proxyLag, DetachFailed, Blocked, "web a b", nil},
			{proxyLag, StatusWritten, Blocked, "web a b", nil},
			{time.Minute, Planned, Switching, "web a b", nil},
		}), nil},
		"after a refused attach, the address goes back": {slices.Concat(announce, []step{
			{proxyLag, Planned, Switching, "web a b", nil},
			{proxyLag, AttachFailed, Idle, "web", nil},
			{proxyLag, StatusWritten, Idle, "web", nil},
			{proxyLag, Planned, Switching, "web", nil},
			{proxyLag, Switched, Attached, "web a", nil},
			{proxyLag, StatusWritten, Idle, "web a", nil},
		}), []MoveKind{Repair}},
		"a move whose last write fails is counted once": {[]step{
			{0, Planned, Switching, "web a", []edit{aIsDown}},
			{0, Switched, Attached, "web b", nil},
			{0, StatusFailed, Attached, "web b", nil},
			{0, Planned, Attached, "web b", nil},
			{0, StatusWritten, Idle, "web b", nil},
			{0, Planned, Idle, "web b", nil},
			{0, StatusWritten, Idle, "web b", nil},
		}, []MoveKind{Repair}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := play(t, tc.steps); !slices.Equal(got, tc.want) {
				t.Errorf("got moves %v, want %v", got, tc.want)
			}
		})
	}
}

// play does to the situation what each event stands for, and returns the moves that arrived.
func play(t *testing.T, steps []step) (arrived []MoveKind) {
	s := newSituation()
	var f *Frontend
	for i, step := range steps {
		for _, change := range step.edits {
			change(s)
		}
		now := start.Add(step.after)
		switch step.event {
		case Planned:
			f = s.plan(now)
		case Switched:
			s.addresses[0].InstanceID = f.Target.InstanceID
		case AttachFailed:
			s.addresses[0].InstanceID = ""
		case StatusWritten:
			show(s.services[0], strings.Fields(status(f))...)
			if arrival, moved := f.State.Move.Arrival(f); moved && f.IsInPlace() {
				arrived = append(arrived, arrival.Kind)
			}
		}
		f.Assignment.Serving[0].InstanceID = s.addresses[0].InstanceID
		f.State.Move = f.State.Move.Next(step.event, f, now)
		if s.state = f.State; s.state.Move.Phase != step.phase || status(f) != step.status {
			t.Fatalf("step %d: phase %d with status %q, want %d with %q", i, s.state.Move.Phase, status(f), step.phase, step.status)
		}
		if waits := !s.state.Move.ResumeAt().IsZero(); waits != (step.phase == Announced) {
			t.Fatalf("step %d: resumes at %v", i, s.state.Move.ResumeAt())
		}
	}
	return arrived
}

func TestCondition(t *testing.T) {
	failure := errors.New("refused")
	blocked := func(s *situation) { s.state.Move.Phase = Blocked }
	noAddress := func(s *situation) { s.addresses = nil }
	mistyped := func(s *situation) { s.services[0].Annotations = map[string]string{"k8s.oxide/nonesuch": "1"} }
	for name, tc := range map[string]struct {
		edits               []edit
		addressErr, moveErr error
		want                string
	}{
		"served":                          {want: "True Serving: served by node a"},
		"served from the old address":     {addressErr: failure, want: "True Serving: served by node a, but refused"},
		"served while a move is blocked":  {[]edit{aIsDisrupted, blocked}, nil, failure, "True Serving: served by node a"},
		"down while a move is blocked":    {[]edit{aIsDown, blocked}, nil, failure, "False FloatingIPMoveBlocked: refused"},
		"not attached":                    {[]edit{attachedTo("")}, nil, failure, "False FloatingIPNotAttached: refused"},
		"no address":                      {[]edit{noAddress}, failure, nil, "False FloatingIPUnavailable: refused"},
		"no address because of a mistake": {[]edit{noAddress, mistyped}, failure, nil, "False InvalidLoadBalancer: annotation k8s.oxide/nonesuch is not known"},
		"no node":                         {[]edit{aIsDown, bIsDown}, nil, nil, "False NoNodeForFloatingIP: 0/2 nodes can serve ports [443/TCP]: 2 not healthy"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newSituation(tc.edits...).plan(start)
			c := f.Publish(f.Members[0], f.Readiness(f.Members[0], Faults{Address: tc.addressErr, Move: tc.moveErr}), start).Service.Status.Conditions[0]
			if got := string(c.Status) + " " + c.Reason + ": " + c.Message; got != tc.want {
				t.Errorf("got  %s\nwant %s", got, tc.want)
			}
		})
	}
}

func TestSummaryChangesOnlyWithWhatASyncActsOn(t *testing.T) {
	f := newSituation().plan(start)
	before := f.Summary()
	// A sync changes its Frontend, and must not change the record of what it was given.
	f.Assignment.Serving[0].InstanceID = "b"
	for name, tc := range map[string]struct {
		edit    edit
		changes bool
	}{
		"nothing":            {func(*situation) {}, false},
		"a heartbeat":        {func(s *situation) { s.a.Heartbeat.Heard = start }, false},
		"some other node":    {bIsDown, false},
		"the Service":        {func(s *situation) { s.services[0].ResourceVersion = "2" }, true},
		"the target":         {aIsDisrupted, true},
		"the holder's state": {func(s *situation) { s.a.State = oxide.Migrating }, true},
		"the address":        {attachedTo(""), true},
	} {
		if changed := !reflect.DeepEqual(before, newSituation(tc.edit).plan(start).Summary()); changed != tc.changes {
			t.Errorf("%s: changed is %t", name, changed)
		}
	}
}

package clone

import (
	"context"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

// process is one program in one cluster.
type process struct {
	*Detector
	doubts, warnings []string
}

type fixture struct {
	*oxidetest.Env
	t *testing.T
}

func (f fixture) start(id, program string, kube *fake.Clientset, doubts ...string) *process {
	p := &process{doubts: doubts}
	p.Detector = NewDetector(Config{
		ClusterID: id, Program: program, Inventory: inventory.New(f.Client, f.Clock), Kube: kube.CoreV1(), Clock: f.Clock,
		Doubts: func(context.Context) []string { return p.doubts }, Warn: func(message string) { p.warnings = append(p.warnings, message) },
	})
	return p
}

// run ignores errors, which the next step has to mend.
func (f fixture) run(d time.Duration, processes ...*process) {
	for range d / stepInterval {
		for _, p := range processes {
			_ = p.Step(f.t.Context())
		}
		f.Clock.Step(stepInterval)
	}
}

func (f fixture) want(detected bool, processes ...*process) {
	f.t.Helper()
	for i, p := range processes {
		if p.Detected() != detected || (testutil.ToFloat64(p.gauge) == 1) != detected || (detected && len(p.warnings) == 0) {
			f.t.Fatalf("process %d: detected is %v, with Events %q", i, p.Detected(), p.warnings)
		}
	}
}

func (f fixture) wantNoProbe() {
	f.t.Helper()
	if groups := f.Rack.State().Groups; len(groups) > 0 {
		f.t.Fatalf("left on the rack: %v", groups)
	}
}

func TestOneSidesDoubtAlarmsBothUntilOneGoes(t *testing.T) {
	for head := stepInterval; head <= idleInterval; head += stepInterval {
		f, here, there := fixture{oxidetest.New(t), t}, fake.NewSimpleClientset(), fake.NewSimpleClientset()
		original, ccm, stranger := f.start("id", "provider", here), f.start("id", "ccm", here), f.start("other", "provider", fake.NewSimpleClientset())
		f.run(head, original, ccm, stranger)
		copied := f.start("id", "provider", there, "orphan")
		f.run(Verdict, original, ccm, stranger, copied)
		f.want(true, original, ccm, copied)

		copied.doubts, original = nil, f.start("id", "provider", here)
		f.run(stepInterval, original)
		f.want(true, original)
		f.run(2*alarmDuration, original, ccm, stranger, copied)
		f.want(true, original, ccm, copied)
		f.want(false, stranger)

		copied = f.start("new", "provider", there)
		f.run(stepInterval, copied)
		f.want(false, copied)
		f.run(alarmDuration+time.Minute, original, ccm, copied)
		f.want(false, original, ccm)
		f.wantNoProbe()
	}
}

func TestDeletingTheConfigMapEndsTheAlarm(t *testing.T) {
	f, here := fixture{oxidetest.New(t), t}, fake.NewSimpleClientset()
	original := f.start("id", "ccm", here)
	f.run(Verdict, original, f.start("id", "ccm", fake.NewSimpleClientset(), "orphan"))
	f.run(stepInterval, original)
	f.want(true, original)
	oxidetest.Must(t, here.CoreV1().ConfigMaps(Namespace).Delete(t.Context(), Name, metav1.DeleteOptions{}))
	f.run(stepInterval, original)
	f.want(false, original)
}

func TestOneClusterNeverAlarmsItself(t *testing.T) {
	for name, fault := range map[string]rack.Fault{
		"lost replies": {Operation: "anti_affinity_group_create", LoseReply: true},
		"late creates": {Operation: "anti_affinity_group_create", Late: 10 * time.Second},
		"no deletes":   {Operation: "anti_affinity_group_delete", Drop: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture{oxidetest.New(t), t}
			oxidetest.Must(t, f.Rack.Inject(fault))
			var provider, ccm *process
			// Each round is a restart from an empty backup, in the middle of a probe.
			for round := range time.Duration(12) {
				kube := fake.NewSimpleClientset()
				provider, ccm = f.start("id", "provider", kube, "orphan"), f.start("id", "ccm", kube, "orphan")
				f.run(probeAfter+round*stepInterval, provider, ccm)
				f.Clock.Step(-stepInterval)
				f.want(false, provider, ccm)
			}
			f.Rack.ClearFaults()
			// The failed probes settled nothing, so a whole test follows before the last one goes.
			f.run(2*Verdict, provider, ccm)
			f.want(false, provider, ccm)
			f.wantNoProbe()
		})
	}
}

func TestAPassingDoubtSendsNothing(t *testing.T) {
	f := fixture{oxidetest.New(t), t}
	p := f.start("id", "ccm", fake.NewSimpleClientset(), "orphan")
	if !p.Detected() {
		t.Error("nothing is held back before the stored alarm has been read")
	}
	f.run(probeAfter, p)
	p.doubts = nil
	f.run(time.Hour, p)
	if requests := f.Rack.Requests(); requests.Writes().Total() > 0 || requests.Total() > 35 {
		t.Errorf("in an hour: %v", requests)
	}
}

func TestProbesThatFailRuleNothingOut(t *testing.T) {
	f := fixture{oxidetest.New(t), t}
	oxidetest.Must(t, f.Rack.Inject(rack.Fault{Operation: "anti_affinity_group_create", Status: 503}))
	alone := f.start("id", "provider", fake.NewSimpleClientset(), "orphan")
	f.run(10*time.Minute, alone)
	f.want(false, alone)
	if !alone.Possible() {
		t.Error("a clone is ruled out, though no probe was sent")
	}
	f.Rack.ClearFaults()
	if f.run(Verdict+stepInterval, alone); alone.Possible() {
		t.Error("a clone is still possible, though the probes got no answer")
	}
}

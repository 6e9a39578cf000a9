package registration

import (
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

func TestEventHasTheConsoleWithoutItsSecrets(t *testing.T) {
	f := newFixture(t, Settings{})
	claim := f.launch()
	f.must(f.Rack.WriteConsole(claim.Name, strings.Repeat("noise …\r\n", 3000)+
		"joining with abcdef.0123\x1b[0m456789abcdef\r\nusing formless\r\n+ registry-login hunter2hunter2\r\n"+
		"[\x1b[0;1;31mFAILED\x1b[0m] kubelet did not start\xff\r\n"))
	f.timeOut(claim)
	f.recorder.Want(t, "JoinFailed", "joining with [redacted]\nusing [redacted]\n+ registry-login [redacted]\n[FAILED] kubelet did not start")
	if message := f.recorder.Messages("JoinFailed")[0]; len(message) > consoleShown+200 || !utf8.ValidString(message) {
		t.Errorf("the Event has %d bytes: %q", len(message), message)
	}
}

func TestSecretThatHoldsAnotherIsRemovedWhole(t *testing.T) {
	if got := cleanTail([]byte("login robot-01 robot-01-hunter2"), []string{"robot-01", "robot-01-hunter2"}); got != "login [redacted] [redacted]" {
		t.Errorf("got %q", got)
	}
}

func TestFailureCountsEvenIfTheConsoleCannotBeRead(t *testing.T) {
	f := newFixture(t, Settings{})
	f.must(f.Rack.Inject(rack.Fault{Operation: "instance_serial_console", Status: http.StatusServiceUnavailable}))
	f.timeOut(f.launch())
	f.recorder.Want(t, "JoinFailed", "could not be read")
	if f.record().Failures == nil {
		t.Error("no failure is recorded")
	}
}

func TestAClaimThatNeverStartedIsNoFailedJoin(t *testing.T) {
	f := newFixture(t, Settings{})
	claim := f.launch()
	claim.Annotations[launchtemplate.AnnotationAwaitsStart] = "2026-01-01T00:00:00Z"
	if f.timeOut(claim); f.record().Failures != nil || len(f.recorder.Messages("JoinFailed")) > 0 {
		t.Error("a failure is reported")
	}
}

func TestRemovingAJoinedNodeCostsNoRequest(t *testing.T) {
	f := newFixture(t, Settings{})
	claim := f.launch()
	f.join(claim, usualMemory, 0)
	f.timeOut(claim)
	if requests := f.Rack.Requests(); requests.Total() != 0 {
		t.Errorf("it sent %v", requests)
	}
}

func TestImageRestsAfterRepeatedFailuresAndLongerEachTime(t *testing.T) {
	f := newFixture(t, Settings{})
	wantRest := func(want time.Duration) {
		t.Helper()
		var got time.Duration
		if until := f.record().Failures.BackOffUntil; until != nil {
			got = until.Sub(f.Clock.Now())
		}
		if got != want {
			t.Fatalf("the image is backed off for %s, want %s", got, want)
		}
		f.step(want)
		// The count and the back-off are stored, so a restart changes nothing.
		restarted := f.controller.Config
		restarted.Registerer = nil
		f.controller = NewController(restarted)
	}
	old := f.launch()
	f.join(old, usualMemory, 0)
	f.step(time.Hour)

	first := f.launch()
	f.timeOut(first, first, f.launch())
	wantRest(0)
	f.timeOut(f.launch(), f.launch(), f.launch(), f.launch())
	wantRest(5 * time.Minute)
	for _, minutes := range []time.Duration{10, 20, 40, 80, 80} {
		f.timeOut(f.launch(), f.launch())
		wantRest(minutes * time.Minute)
	}

	if f.reconcile(old); f.record().Failures == nil {
		t.Error("a node that joined long ago clears the failures")
	}
	if f.join(f.launch(), usualMemory, 0); f.record().Failures != nil {
		t.Error("a new node that joins leaves the failures")
	}
}

func TestWhatIsNotTheImagesFault(t *testing.T) {
	for name, happen := range map[string]func(*fixture, *karpv1.NodeClaim){
		"deleted early":     func(f *fixture, _ *karpv1.NodeClaim) { f.step(-14 * time.Minute) },
		"instance stopped":  func(f *fixture, c *karpv1.NodeClaim) { f.must(f.Rack.PowerOff(c.Name)) },
		"instance deleted":  func(f *fixture, c *karpv1.NodeClaim) { f.must(f.Rack.RemoveInstance(c.Name)) },
		"its sibling joins": func(f *fixture, _ *karpv1.NodeClaim) { f.join(f.launch(), usualMemory, 0) },
		"spec since edited": func(f *fixture, _ *karpv1.NodeClaim) {
			class := f.class()
			class.Spec.Network.JumboFrames = true
			f.must(f.kube.Update(f.t.Context(), class))
		},
	} {
		f := newFixture(t, Settings{})
		claim := f.launch()
		happen(f, claim)
		if f.timeOut(claim); f.record().Failures != nil {
			t.Errorf("%s: a failure is recorded", name)
		}
	}
}

func TestOverdueClaimIsDeletedUnlessItHasJustJoined(t *testing.T) {
	f := newFixture(t, Settings{Timeout: 2 * time.Minute})
	overdue, late := f.launch(), f.launch()
	stale := late.DeepCopy()
	wait := f.reconcile(overdue)
	if wait != 2*time.Minute {
		t.Fatalf("it waits %s", wait)
	}
	f.step(wait)
	f.join(late, usualMemory, 0)
	f.reconcile(overdue)
	f.reconcile(stale)
	if err := f.kube.Get(t.Context(), client.ObjectKeyFromObject(overdue), overdue); !apierrors.IsNotFound(err) {
		t.Errorf("the overdue claim: %v", err)
	}
	f.must(f.kube.Get(t.Context(), client.ObjectKeyFromObject(late), late))
}

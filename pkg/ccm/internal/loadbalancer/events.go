package loadbalancer

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
)

// warningRepeat keeps a lasting warning in sight, as Events expire after an hour.
const warningRepeat = 30 * time.Minute

// events raises Events on some of a Frontend's Services.
type events struct {
	members  []*plan.Member
	recorder record.EventRecorder
	clock    clock.PassiveClock
	warned   map[warning]time.Time
}

type warning struct {
	service         types.UID
	reason, message string
}

// on narrows the Events to one Service.
func (e events) on(m *plan.Member) events {
	e.members = []*plan.Member{m}
	return e
}

func (e events) raise(eventType, reason, message string) {
	for _, m := range e.members {
		e.recorder.Event(m.Service, eventType, reason, message)
	}
}

// warn raises a Warning, unless it has lately. client-go drops the Events of an object that has too many.
func (e events) warn(reason, message string) {
	maps.DeleteFunc(e.warned, func(_ warning, at time.Time) bool { return e.clock.Since(at) > warningRepeat })
	for _, m := range e.members {
		key := warning{m.Service.UID, reason, message}
		// This message counts nodes, so it changes all the time.
		if reason == plan.ReasonNoNode {
			key.message = ""
		}
		if _, raised := e.warned[key]; !raised {
			e.warned[key] = e.clock.Now()
			e.recorder.Event(m.Service, corev1.EventTypeWarning, reason, message)
		}
	}
}

// warnIf warns of an error, if there is one, and returns it.
func (e events) warnIf(reason string, err error) error {
	if err != nil {
		e.warn(reason, err.Error())
	}
	return err
}

// forget lets the next warning with a reason be raised at once.
func (e events) forget(reason string) {
	maps.DeleteFunc(e.warned, func(key warning, _ time.Time) bool { return key.reason == reason })
}

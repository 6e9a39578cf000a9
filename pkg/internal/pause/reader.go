package pause

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"
)

// MaxAge is how long a Reader repeats an answer, and so how late it may see a pause begin.
const MaxAge = 2 * time.Second

const readTimeout = 10 * time.Second

// Reader reads the pause from the API server. It is safe for concurrent use.
type Reader struct {
	configMaps corev1client.ConfigMapInterface
	clock      clock.PassiveClock
	last       atomic.Pointer[reading]
}

type reading struct {
	pause Pause
	at    time.Time
}

// NewReader returns a Reader, which needs the right to get that one ConfigMap.
func NewReader(kube corev1client.ConfigMapsGetter, clk clock.PassiveClock) *Reader {
	return &Reader{configMaps: kube.ConfigMaps(Namespace), clock: clk}
}

// Get returns the pause as it was at most MaxAge ago, and whether it is active now.
func (r *Reader) Get(ctx context.Context) (Pause, bool) {
	if last := r.last.Load(); last != nil && r.clock.Since(last.at) < MaxAge {
		return last.pause, last.pause.Active(r.clock.Now())
	}
	return r.GetFresh(ctx)
}

// GetFresh is Get with a request of its own, for the moment before a deletion.
func (r *Reader) GetFresh(ctx context.Context) (Pause, bool) {
	read := reading{at: r.clock.Now()}
	timed, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	switch configMap, err := r.configMaps.Get(timed, Name, metav1.GetOptions{}); {
	case err == nil:
		read.pause = Parse(configMap)
	case !apierrors.IsNotFound(err):
		read.pause.Problem = fmt.Sprintf("the ConfigMap %s/%s cannot be read: %v", Namespace, Name, err)
	}
	// One caller's cancellation says nothing to the others.
	if ctx.Err() == nil {
		r.last.Store(&read)
	}
	return read.pause, read.pause.Active(r.clock.Now())
}

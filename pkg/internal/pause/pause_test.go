package pause_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
)

var end = time.Date(2030, 1, 31, 18, 0, 0, 0, time.UTC)

func parse(t *testing.T, data string) pause.Pause {
	t.Helper()
	var configMap corev1.ConfigMap
	if err := yaml.Unmarshal([]byte("data:\n  "+data), &configMap); err != nil {
		t.Fatal(err)
	}
	return pause.Parse(&configMap)
}

func TestHandWrittenTimes(t *testing.T) {
	for _, until := range []string{
		`2030-01-31T18:00:00Z`, `"2030-01-31T18:00:00Z"`, "|\n    2030-01-31T18:00:00Z\n", `"\uFEFF2030-01-31T18:00:00Z\r\n"`,
		`2030-01-31T10:00:00-08:00`, `2030-01-31 23:30:00+05:30`, `2030-01-31T19:00:00+0100`, `2030-01-31 19:00:00 +01:00`,
		`2030-01-31t18:00:00z`, `2030-01-31T18:00Z`, `2030-01-31T18:00:00.000Z`, `2030-01-31 18:00 UTC`,
	} {
		p := parse(t, "until: "+until)
		if !p.Until.Equal(end) || !p.Active(end.Add(-time.Second)) || p.Active(end) {
			t.Errorf("until: %s is read as %+v", until, p)
		}
	}
}

func TestAMalformedPauseHasNoEndAndNamesTheCause(t *testing.T) {
	for data, cause := range map[string]string{
		`until: 2030-01-31T18:00:00`:  "has no time zone",
		`until: 2030-01-31 18:00`:     "has no time zone",
		`until: 2030-01-31`:           "has no time of day",
		`until: 14h`:                  "is a length of time",
		`until: 2030-01-31 18:00 CST`: "is not a time in RFC 3339",
		`until: 2030-02-31T18:00:00Z`: "is not a time in RFC 3339",
		`until: ""`:                   "is not a time in RFC 3339",
		`Until: 2030-01-31T18:00:00Z`: `has no key "until" in its data, only ["Until"]`,
	} {
		if p := parse(t, data); !p.Active(end.AddDate(10, 0, 0)) || !strings.Contains(p.String(), cause) {
			t.Errorf("%s is read as %q, want %q", data, p, cause)
		}
	}
}

func TestTheReasonIsOneShortLine(t *testing.T) {
	p := pause.Parse(pause.Pause{Until: end, Reason: "rack\x1b update\r\nto v21\n"}.ConfigMap())
	if want := "paused until 2030-01-31T18:00:00Z (rack update to v21)"; p.String() != want {
		t.Errorf("got %q, want %q", p, want)
	}
	if p := pause.Parse(pause.Pause{Until: end, Reason: strings.Repeat("é", 5000)}.ConfigMap()); len(p.Reason) > 512 {
		t.Errorf("the reason has %d bytes", len(p.Reason))
	}
}

// apiServer answers every Get alike.
type apiServer struct {
	corev1client.ConfigMapInterface
	configMap *corev1.ConfigMap
	err       error
}

func (a *apiServer) ConfigMaps(string) corev1client.ConfigMapInterface { return a }

func (a *apiServer) Get(ctx context.Context, _ string, _ metav1.GetOptions) (*corev1.ConfigMap, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return a.configMap, a.err
}

func TestReader(t *testing.T) {
	clock := clocktesting.NewFakeClock(end.Add(-time.Hour))
	server := &apiServer{err: apierrors.NewNotFound(corev1.Resource("configmaps"), pause.Name)}
	reader := pause.NewReader(server, clock)
	want := func(when string, get func(context.Context) (pause.Pause, bool), paused bool) pause.Pause {
		t.Helper()
		p, active := get(t.Context())
		if active != paused {
			t.Errorf("%s: active is %t, with %+v", when, active, p)
		}
		return p
	}
	want("with no ConfigMap", reader.Get, false)

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	reader.GetFresh(cancelled)
	want("after another caller gave up", reader.Get, false)

	server.configMap, server.err = pause.Pause{Until: end}.ConfigMap(), nil
	want("from the last answer", reader.Get, false)
	want("with a fresh read", reader.GetFresh, true)
	clock.SetTime(end)
	want("at its end", reader.Get, false)

	server.err = errors.New("connection refused")
	clock.Step(pause.MaxAge)
	if p := want("when it cannot be read", reader.Get, true); !strings.Contains(p.String(), "cannot be read: connection refused") {
		t.Errorf("it says %q", p)
	}
}

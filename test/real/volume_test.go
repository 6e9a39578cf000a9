//go:build real && linux

package real

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
)

// ledger appends numbered records, and acknowledges each over HTTP once it is synced. A record names its pod, so that
// one that is lost cannot be mistaken for the next pod's of the same number.
const ledger = `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: oxide-disk}
provisioner: k8s.oxide/disk
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ledger}
spec:
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      securityContext: {runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: ledger
          image: nginx
          env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}]
          command:
            - /bin/sh
            - -ec
            - |
              trap exit TERM
              touch /data/records
              ln -sf /data/records /tmp/records
              httpd -p 8080 -h /tmp
              number=$(wc -l </data/records)
              while sleep 0.05; do
                number=$((number + 1))
                record="$number $POD $(date +%s)"
                echo "$record" >>/data/records
                sync /data/records
                echo "$record" >>/tmp/acknowledged
              done
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: oxide-disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

// auditor is the ledger's client, and remembers all that it has been told is safe.
type auditor struct {
	kube kubernetes.Interface

	mu           sync.Mutex
	acknowledged map[string]bool
}

// read returns the whole lines of one of a pod's files.
func (a *auditor) read(ctx context.Context, pod, file string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	text, err := a.kube.CoreV1().Pods("default").ProxyGet("http", pod, "8080", file, nil).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(string(text), "\n")
	return lines[:len(lines)-1], nil
}

func (a *auditor) listen(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		lines, _ := a.read(ctx, "ledger-0", "acknowledged") // It is away for part of the time.
		a.mu.Lock()
		for _, line := range lines {
			a.acknowledged[line] = true
		}
		a.mu.Unlock()
	}
}

// safe returns what has been acknowledged so far.
func (a *auditor) safe() (records []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for record := range a.acknowledged {
		records = append(records, record)
	}
	return records
}

// audit requires a pod's volume to have these records, and no gap in its numbers. It returns how long the last change of pod took.
func (a *auditor) audit(t *testing.T, pod string, wanted []string) (lastPause time.Duration) {
	t.Helper()
	var records []string
	eventually(t, pod+" to answer", func() (err error) {
		records, err = a.read(t.Context(), pod, "records")
		return err
	})
	for _, record := range wanted {
		if !slices.Contains(records, record) {
			t.Fatalf("the acknowledged record %q is missing from %d", record, len(records))
		}
	}
	var lastWriter string
	var lastTime int64
	for i, record := range records {
		var number, at int64
		var writer string
		_, err := fmt.Sscan(record, &number, &writer, &at)
		must(t, errors.Join(err, want("a record's number", number, int64(i+1))))
		if i > 0 && writer != lastWriter {
			lastPause = time.Duration(at-lastTime) * time.Second
		}
		lastWriter, lastTime = writer, at
	}
	return lastPause
}

// awaitWriter returns the ledger's pod, once it is on another node than the last and has acknowledged some records.
func (l *lab) awaitWriter(t *testing.T, a *auditor, last corev1.Pod) (pod corev1.Pod) {
	t.Helper()
	eventually(t, "the ledger to write on a new node", func() error {
		if err := l.Client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "ledger-0"}, &pod); err != nil {
			return err
		}
		its := slices.DeleteFunc(a.safe(), func(record string) bool { return !strings.Contains(record, string(pod.UID)) })
		return errors.Join(want("it has moved", pod.Spec.NodeName != last.Spec.NodeName, true), want("it has written", len(its) >= 30, true))
	})
	return pod
}

// bootTime is from the start of a node's instance until Karpenter has found the node ready.
func (l *lab) bootTime(t *testing.T, node string) time.Duration {
	times := strings.Fields(l.run(t, `kubectl get nodeclaims -o jsonpath='{range .items[?(@.status.nodeName=="%s")]}`+
		`{.status.conditions[?(@.type=="Initialized")].lastTransitionTime} {.metadata.annotations.karpenter\.k8s\.oxide/attached-disks}{end}'`, node))
	_, attached, _ := strings.Cut(times[1], `"time":"`)
	ready, readyErr := time.Parse(time.RFC3339, times[0])
	started, startedErr := time.Parse(time.RFC3339, strings.TrimSuffix(attached, `"}`))
	must(t, errors.Join(readyErr, startedErr))
	return ready.Sub(started)
}

func TestAVolumeKeepsEveryAcknowledgedRecord(t *testing.T) {
	l := startLab(t, cluster.Options{RealGuests: &cluster.RealGuests{}, Provider: cluster.Extra{Args: []string{"--replace-dead-after=5s"}}})
	l.run(t, `kubectl oxide init --volumes --name default --project "$PROJECT" | kubectl apply -f -`)
	must(t, l.Apply(t.Context(), ledger))
	a := &auditor{kube: kubernetes.NewForConfigOrDie(l.Config), acknowledged: map[string]bool{}}
	go a.listen(t.Context())
	pod := l.awaitWriter(t, a, corev1.Pod{})

	for _, move := range []struct {
		cause string
		do    func()
	}{
		{"a roll", func() { l.rollAll(t) }},
		{"a killed node", func() { must(t, l.Rack.PowerOff(pod.Spec.NodeName)) }},
	} {
		move.do()
		pod = l.awaitWriter(t, a, pod)
		safe := a.safe()
		pause, boot := a.audit(t, pod.Name, safe), l.bootTime(t, pod.Spec.NodeName)
		t.Logf("RESULT: %s: all %d acknowledged records are there; no record for %v, of which the boot took %v", move.cause, len(safe), pause, boot)
	}

	safe := a.safe()
	l.run(t, `kubectl oxide snapshot pvc/data-ledger-0 --project "$PROJECT" | kubectl apply -f -`)
	must(t, l.Apply(t.Context(), `
apiVersion: v1
kind: Pod
metadata: {name: restored}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: reader, image: nginx, command: [/bin/httpd, -f, -p, "8080", -h, /data], volumeMounts: [{name: data, mountPath: /data}]}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data-ledger-0-restored}}]
`))
	a.audit(t, "restored", safe)
	t.Logf("RESULT: a claim from a snapshot of the running disk has all %d records that were acknowledged before it", len(safe))
}

package proxy

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
)

// pod is what matters of one of a Proxy's.
type pod struct {
	name string
	uid  types.UID
	// node is empty until the pod is scheduled, and unschedulable is set once the scheduler has tried.
	node                string
	unschedulable       bool
	onHolder            bool
	running             bool
	ready               bool
	created, readySince time.Time
	// deleted is zero unless the pod is terminating.
	deleted time.Time
	// secrets are the names of those that it mounts, by mount.dir.
	secrets     map[string]string
	annotations map[string]string
	// waiting is the kubelet's reason, if the container cannot be made or keeps ending.
	waiting string
}

func summarise(p *corev1.Pod, holders sets.Set[string]) pod {
	s := pod{name: p.Name, uid: p.UID, node: p.Spec.NodeName, created: p.CreationTimestamp.Time, secrets: map[string]string{}, annotations: p.Annotations}
	if p.DeletionTimestamp != nil {
		s.deleted = p.DeletionTimestamp.Add(-time.Duration(ptr.Deref(p.DeletionGracePeriodSeconds, 0)) * time.Second)
	}
	s.running, s.onHolder = p.Status.Phase == corev1.PodRunning, holders.Has(s.node)
	for _, condition := range p.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
			s.ready, s.readySince = true, condition.LastTransitionTime.Time
		}
		s.unschedulable = s.unschedulable || (condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable && s.node == "")
	}
	for _, container := range p.Spec.Containers {
		for _, volume := range container.VolumeMounts {
			if strings.HasPrefix(volume.MountPath, secretsDir) {
				s.secrets[path.Dir(volume.MountPath)] = path.Base(volume.MountPath)
			}
		}
	}
	for _, status := range p.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing" {
			s.waiting = waiting.Reason
		}
	}
	return s
}

func (p pod) isLive() bool  { return p.deleted.IsZero() }
func (p pod) isReady() bool { return p.ready && p.isLive() }

type pods []pod

func (all pods) count(matches func(pod) bool) (count int) {
	for _, p := range all {
		if matches(p) {
			count++
		}
	}
	return count
}

// replacementWait is how long an address waits on its holder for a pod to take the place of one that is terminating.
// A move would cut its connections, and the old pod takes new ones for longer than this.
const replacementWait = drainTime - 10*time.Second

// endpoints returns the nodes that can take the traffic.
func (all pods) endpoints(replicas int, now time.Time) nodes.Endpoints {
	endpoints := nodes.Endpoints{Ready: sets.New[string](), Draining: sets.New[string]()}
	for _, p := range all {
		elsewhere := all.count(func(other pod) bool { return other.isLive() && other.node != "" && other.node != p.node })
		switch {
		case !p.ready:
		case p.isLive(), p.onHolder && elsewhere < replicas && now.Sub(p.deleted) < replacementWait:
			endpoints.Ready.Insert(p.node)
		default:
			endpoints.Draining.Insert(p.node)
		}
	}
	return endpoints
}

// areStarting reports whether more pods are likely to be ready soon.
func (all pods) areStarting(replicas int, now time.Time) bool {
	const patience = time.Minute
	recent := func(p pod) bool { return p.isLive() && now.Sub(p.created) < patience }
	if all.count(pod.isLive) < replicas {
		return all.count(recent) > 0
	}
	return all.count(func(p pod) bool { return recent(p) && !p.ready && !p.unschedulable }) > 0
}

// lack reports whether a pod that gets traffic has no Secret in a mount's place.
func (all pods) lack(m mount) bool {
	return all.count(func(p pod) bool { return p.isReady() && p.secrets[m.dir()] == "" }) > 0
}

// complaints are what the kubelet has said of a Proxy's pods, in Events. We may not read Secrets, and have no other way to tell.
type complaints struct {
	// secrets says what is wrong with each, by name.
	secrets map[string]string
	// configuration is set if HAProxy rejects it.
	configuration bool
}

var (
	missingSecret  = regexp.MustCompile(`secret "([-a-z0-9.]+)" not found`)
	unusableSecret = regexp.MustCompile(`Secret ([-a-z0-9.]+) (has no usable (?:ca\.crt|tls\.crt and tls\.key))`)
)

// complaintAge is how long an Event counts. The kubelet retries a mount every 2 minutes, and may drop all but one Event in 5.
const complaintAge = 7 * time.Minute

// complaints leaves out those that a pod has got over by starting.
func (all pods) complaints(events []corev1.Event, now time.Time) complaints {
	c := complaints{secrets: map[string]string{}}
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	for _, event := range events {
		i := slices.IndexFunc(all, func(p pod) bool { return p.uid == event.InvolvedObject.UID && p.isLive() })
		if i < 0 {
			continue
		}
		p, at := all[i], event.LastTimestamp.Time
		if (p.ready && !at.After(p.readySince)) || now.Sub(at) > complaintAge {
			continue
		}
		mounted := slices.Collect(maps.Values(p.secrets))
		if match := missingSecret.FindStringSubmatch(event.Message); match != nil && slices.Contains(mounted, match[1]) && (p.ready || !p.running) {
			c.secrets[match[1]] = "does not exist"
		}
		for _, match := range unusableSecret.FindAllStringSubmatch(event.Message, -1) {
			if slices.Contains(mounted, match[1]) {
				c.secrets[match[1]] = match[2]
			}
		}
		c.configuration = c.configuration || strings.Contains(event.Message, "HAProxy rejects its configuration")
	}
	return c
}

//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
)

// addJob makes a Job whose pods have a sidecar. An empty runTime leaves the annotation out.
func (s *sim) addJob(name string, completions int32, runTime string) *batchv1.Job {
	s.t.Helper()
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default"},
		Spec: batchv1.JobSpec{Completions: &completions, PodReplacementPolicy: new(batchv1.Failed), Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			RestartPolicy:  corev1.RestartPolicyNever,
			InitContainers: []corev1.Container{{Name: "proxy", Image: "example.com/proxy", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}},
			Containers:     []corev1.Container{{Name: "work", Image: "example.com/work"}},
		}}},
	}
	if runTime != "" {
		job.Spec.Template.Annotations = map[string]string{"pod-complete.stage.kwok.x-k8s.io/delay": runTime}
	}
	s.create(job)
	return job
}

func (s *sim) awaitJobPod(job *batchv1.Job, phase corev1.PodPhase) (found corev1.Pod) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("a pod of %s is %s", job.Name, phase), func() error {
		var pods corev1.PodList
		s.must(s.Client.List(s.ctx, &pods, client.MatchingLabels{batchv1.JobNameLabel: job.Name}))
		for _, found = range pods.Items {
			if found.Status.Phase == phase && found.DeletionTimestamp == nil {
				return nil
			}
		}
		return fmt.Errorf("none of its %d pods is", len(pods.Items))
	})
	return found
}

func TestJobsCompleteOnSimulatedGuests(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Without: cluster.CRDs | cluster.CCM})
	s.apply(guestToken)
	instance := s.addK3sGuest("worker", s.Config.Host, "abcdef.0123456789abcdef", "")
	s.create(newDeployment("web", 1, "100m", "100Mi"))
	endless, mistyped := s.addJob("endless", 1, "never"), s.addJob("mistyped", 1, "5 minutes")

	t.Run("a Job that says nothing completes", func(t *testing.T) {
		s := s.in(t)
		job := s.addJob("plain", 2, "")
		s.eventually("it is complete", func() error {
			s.refresh(job)
			return errors.Join(want("succeeded", job.Status.Succeeded, 2), want("it has a completion time", job.Status.CompletionTime != nil, true))
		})
	})

	t.Run("a pod runs for as long as it says, and its sidecar ends with it", func(t *testing.T) {
		s := s.in(t)
		pod := s.awaitJobPod(s.addJob("timed", 1, "4s"), corev1.PodSucceeded)
		work, sidecar := pod.Status.ContainerStatuses[0].State.Terminated, pod.Status.InitContainerStatuses[0].State.Terminated
		if work == nil || sidecar == nil || work.ExitCode != 0 || work.FinishedAt.Sub(pod.Status.StartTime.Time) < 4*time.Second || podIsReady(pod) {
			t.Errorf("status = %+v", pod.Status)
		}
	})

	t.Run("a hung guest finishes nothing until it returns", func(t *testing.T) {
		s := s.in(t)
		job := s.addJob("hung", 1, "1h")
		pod := s.awaitJobPod(job, corev1.PodRunning)
		s.must(s.Rack.HangGuest(instance.ID))
		s.pause()
		s.patch(&pod, `{"metadata": {"annotations": {"pod-complete.stage.kwok.x-k8s.io/delay": "2s"}}}`)
		s.consistently("the pod runs", 4*time.Second, func() error {
			s.refresh(&pod)
			return want("phase", pod.Status.Phase, corev1.PodRunning)
		})
		s.must(s.Rack.ResumeGuest(instance.ID))
		s.awaitJobPod(job, corev1.PodSucceeded)
	})

	t.Run("other pods keep running", func(t *testing.T) {
		s := s.in(t)
		s.awaitPods("web", 1)
		if message := s.awaitJobPod(mistyped, corev1.PodRunning).Status.Message; !strings.Contains(message, `"5 minutes": give a duration`) {
			t.Errorf("the pod with a mistyped run time says %q", message)
		}
		s.refresh(endless)
		s.must(want("succeeded", endless.Status.Succeeded, 0))
	})

	t.Run("an evicted pod fails, and is replaced", func(t *testing.T) {
		s := s.in(t)
		s.remove(new(s.awaitJobPod(endless, corev1.PodRunning)))
		s.awaitJobPod(endless, corev1.PodRunning)
		s.refresh(endless)
		s.must(want("failed", endless.Status.Failed, 1))
	})
}

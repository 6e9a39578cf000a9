package proxy

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placeholder"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/proxy/haproxy"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const (
	configDir, secretsDir, runDir = "/etc/proxy/config", "/etc/proxy/secrets", "/run/proxy"
	// haproxyUser is that of the official image.
	haproxyUser = 99
	cliPort     = servicespec.ProxyStatsPort + 1

	// drainTime is how long a terminating pod takes new connections, and gracePeriod when it closes the last.
	drainTime   = 30 * time.Second
	gracePeriod = 3 * time.Minute
)

// objects builds those of one Proxy.
type objects struct {
	*Proxy
	Settings
}

func (o objects) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, Labels: o.labels(), OwnerReferences: ownedBy(o.members...)}
}

func (o objects) configMap(listeners []haproxy.Listener) *corev1.ConfigMap {
	// HAProxy would start a thread for each of the node's CPUs, whatever its limit.
	limit := o.resources().Limits[corev1.ResourceCPU]
	config := haproxy.Config{Threads: int(limit.Value()), Listeners: listeners}
	return &corev1.ConfigMap{ObjectMeta: o.meta(), Data: config.Files()}
}

func (o objects) budget() *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{ObjectMeta: o.meta(), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: o.selector()}, MaxUnavailable: new(intstr.FromInt32(1)), UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
	}}
}

// resources are the most that any sharer asks for.
func (o objects) resources() corev1.ResourceRequirements {
	r := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for name, usual := range map[corev1.ResourceName]string{corev1.ResourceCPU: "100m", corev1.ResourceMemory: "128Mi"} {
		var request, limit resource.Quantity
		for _, m := range o.members {
			request, limit = larger(request, m.settings.Resources.Requests[name]), larger(limit, m.settings.Resources.Limits[name])
		}
		if request.IsZero() {
			if request = resource.MustParse(usual); !limit.IsZero() && limit.Cmp(request) < 0 {
				request = limit
			}
		}
		if r.Requests[name] = request; !limit.IsZero() {
			r.Limits[name] = larger(limit, request)
		}
	}
	return r
}

func larger(a, b resource.Quantity) resource.Quantity {
	if a.Cmp(b) < 0 {
		return b
	}
	return a
}

// deployment rolls all its new pods out before an old one goes, so that a pod that cannot start takes nothing away.
// Only pods for which there is no room let old ones go first, or a full cluster would never finish.
func (o objects) deployment(template corev1.PodTemplateSpec) *appsv1.Deployment {
	unavailable := min(o.pods.count(func(p pod) bool { return p.unschedulable && p.isLive() }), o.replicas()-1)
	return &appsv1.Deployment{ObjectMeta: o.meta(), Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(o.replicas())), Selector: &metav1.LabelSelector{MatchLabels: o.selector()}, Template: template, RevisionHistoryLimit: new(int32(2)),
		Strategy: appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{
			MaxSurge: new(intstr.FromString("100%")), MaxUnavailable: new(intstr.FromInt32(int32(unavailable))),
		}},
	}}
}

// template is that of pods that mount some Secrets, and prefer the nodes with some host names.
func (o objects) template(mounts []mount, preferred []string) corev1.PodTemplateSpec {
	container := o.container()
	spec := corev1.PodSpec{
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false), TerminationGracePeriodSeconds: new(int64(gracePeriod.Seconds())),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(haproxyUser)), RunAsGroup: new(int64(haproxyUser)), FSGroup: new(int64(haproxyUser)),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Volumes: []corev1.Volume{
			{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: o.Name}}}},
			// It holds copies of private keys.
			{Name: "run", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}},
		},
	}
	for i, m := range mounts {
		name := "secret-" + strconv.Itoa(i)
		source := &corev1.SecretVolumeSource{SecretName: m.secret, DefaultMode: new(int32(0o440))}
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: source}})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: m.path(), ReadOnly: true})
	}
	for _, name := range o.ImagePullSecrets {
		spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	spec.Containers = []corev1.Container{container}
	o.place(&spec, preferred)
	// A pod reads the script only as it starts.
	annotations := map[string]string{"k8s.oxide/proxy-script": digest(haproxy.Script)}
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: o.labels(), Annotations: annotations}, Spec: spec}
}

func (o objects) container() corev1.Container {
	number := func(name string, value int) corev1.EnvVar {
		return corev1.EnvVar{Name: name, Value: strconv.Itoa(value)}
	}
	return corev1.Container{
		Name: "haproxy", Image: o.Image, WorkingDir: runDir, Resources: o.resources(),
		Command: []string{"bash", path.Join(configDir, haproxy.ScriptName), configDir, secretsDir, runDir},
		Env: []corev1.EnvVar{
			{Name: "POD_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIP"}}},
			number("STATS_PORT", servicespec.ProxyStatsPort), number("CLI_PORT", cliPort), number("DRAIN_SECONDS", int(drainTime.Seconds())),
		},
		// The Services' ports are left out, so that changing them replaces no pod.
		Ports: []corev1.ContainerPort{{Name: "metrics", ContainerPort: servicespec.ProxyStatsPort}},
		ReadinessProbe: &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt32(servicespec.ProxyStatsPort)}},
			PeriodSeconds: 2, TimeoutSeconds: 5, SuccessThreshold: 1, FailureThreshold: 3,
		},
		StartupProbe: reportingProbe("[ -e haproxy.cfg ]", 2), LivenessProbe: reportingProbe("[ ! -s rejected ]", 15),
		VolumeMounts: []corev1.VolumeMount{{Name: "config", MountPath: configDir, ReadOnly: true}, {Name: "run", MountPath: runDir}},
		SecurityContext: &corev1.SecurityContext{
			ReadOnlyRootFilesystem: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

// reportingProbe prints what the script has rejected. The kubelet puts a failing probe's output in an Event, and a pod
// with no token has no other voice. It never restarts the container, which may be serving with its last good certificate.
func reportingProbe(test string, periodSeconds int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"bash", "-c", "cat rejected 2>/dev/null; " + test}}},
		PeriodSeconds: periodSeconds, TimeoutSeconds: 10, SuccessThreshold: 1, FailureThreshold: 1 << 30,
	}
}

// place keeps the pods apart, and new ones where the old are: an address that has to follow them loses its connections.
// Spreading ignores terminating pods and affinity does not, which brings the replacement of an evicted pod to its node.
func (o objects) place(spec *corev1.PodSpec, preferred []string) {
	ours, sameRevision := &metav1.LabelSelector{MatchLabels: o.selector()}, []string{appsv1.DefaultDeploymentUniqueLabelKey}
	spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		LabelSelector: ours, MatchLabelKeys: sameRevision, TopologyKey: corev1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule,
		MinDomains: new(int32(max(o.addresses, min(o.replicas(), defaultReplicas)))), NodeTaintsPolicy: new(corev1.NodeInclusionPolicyHonor),
	}}
	// Karpenter drops all terms but the last before it drops a preference, so that has to be the one that a new node meets.
	terms := placeholder.NodeTerms(o.nodeSelector)
	slices.Reverse(terms)
	spec.Affinity = &corev1.Affinity{
		NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}},
		PodAffinity: &corev1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
			Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{LabelSelector: ours, MatchLabelKeys: sameRevision, TopologyKey: corev1.LabelHostname},
		}}},
	}
	if len(preferred) > 0 {
		hosts := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: preferred}
		spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{
			{Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{hosts}}},
		}
	}
}

// Annotations of the Deployment.
const (
	// templateAnnotation is a digest of the template without its preferred nodes, and preferredAnnotation lists those.
	templateAnnotation, preferredAnnotation = "k8s.oxide/proxy-template", "k8s.oxide/proxy-preferred-nodes"
	// leftOutAnnotation lists the Secrets that the pods do without for now.
	leftOutAnnotation = "k8s.oxide/proxy-left-out"
)

// next returns the Deployment that should follow the present one, which is empty if there is none.
func (o objects) next(present *appsv1.Deployment, c complaints) *appsv1.Deployment {
	leftOut := o.leftOut(splitList(present.Annotations[leftOutAnnotation]), c)
	mounts := slices.DeleteFunc(o.secrets(), func(m mount) bool { return slices.Contains(leftOut, m.secret) })
	// A change of preference replaces the pods, so it waits until they are replaced anyway, or have to be.
	version, preferred := digest(o.template(mounts, nil)), splitList(present.Annotations[preferredAnnotation])
	if version != present.Annotations[templateAnnotation] || len(o.vacant) > 0 {
		preferred = slices.Concat(o.holders, o.vacant)
	}
	next := o.deployment(o.template(mounts, preferred))
	next.Annotations = map[string]string{templateAnnotation: version, preferredAnnotation: strings.Join(preferred, ","), leftOutAnnotation: strings.Join(leftOut, ",")}
	// kubectl rollout restart leaves one.
	next.Spec.Template.Annotations = labels.Merge(present.Spec.Template.Annotations, next.Spec.Template.Annotations)
	return next
}

// leftOut returns the bad Secrets that keep every pod from starting, if some port needs none of them. Once a pod serves
// that port, they are put back, and the pods that wait for them stand by. So port 80 can answer the challenge that gets
// port 443 its certificate.
func (o objects) leftOut(before []string, c complaints) []string {
	bad := slices.Concat(before, slices.Collect(maps.Keys(c.secrets)))
	slices.Sort(bad)
	bad = slices.Compact(bad)
	for _, m := range o.members {
		for _, p := range m.ports {
			needsOne := slices.ContainsFunc(m.mounts(), func(s mount) bool { return s.isFor(p) && slices.Contains(bad, s.secret) })
			if !needsOne && o.pods.count(pod.isReady) == 0 {
				return bad
			}
		}
	}
	return nil
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

package placeholder

import (
	"crypto/sha256"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const (
	// name is that of the priority class, and starts that of each Deployment.
	name = "oxide-port-placeholder"
	// portLabel is on our Deployments and their pods. Pods with the same value keep apart.
	portLabel  = "k8s.oxide/placeholder-port"
	groupLabel = "k8s.oxide/placeholder-group"
	// Argument makes the cloud controller manager idle, so that its image can be the placeholders'.
	Argument   = "placeholder"
	executable = "/usr/bin/oxide-cloud-controller-manager"
	nonRoot    = 65532
)

// priorityClass exists because only a class can keep a pod from preempting.
func priorityClass() *schedulingv1.PriorityClass {
	return &schedulingv1.PriorityClass{
		ObjectMeta:       metav1.ObjectMeta{Name: name},
		PreemptionPolicy: new(corev1.PreemptNever),
		Description:      "Idle pods that keep a node for each LoadBalancer Service on a contested port.",
	}
}

func (s Settings) deployment(group Group) (*appsv1.Deployment, error) {
	nodes, err := NodeRequirements(group.NodeSelector)
	if err != nil {
		return nil, err
	}
	port := strings.ToLower(fmt.Sprintf("%s-%d", group.Port.Protocol, group.Port.Number))
	if group.Port == (servicespec.Port{}) {
		port = "any"
	}
	id := port
	if group.NodeSelector != "" {
		digest := sha256.Sum256([]byte(group.NodeSelector))
		id = fmt.Sprintf("%s-%x", port, digest[:4])
	}
	// The nodes that hold addresses of one selector may also hold those of another.
	if group.Port == (servicespec.Port{}) {
		port = id
	}
	podLabels := map[string]string{"app.kubernetes.io/name": name, portLabel: port, groupLabel: id}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name + "-" + id, Namespace: s.Namespace, Labels: podLabels},
		Spec: appsv1.DeploymentSpec{
			Replicas: &group.Replicas,
			Selector: &metav1.LabelSelector{MatchLabels: podLabels},
			// A surge would ask for one more node.
			Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: podLabels}, Spec: s.pod(port, nodes)},
		},
	}, nil
}

func (s Settings) pod(port string, nodes []corev1.NodeSelectorRequirement) corev1.PodSpec {
	pod := corev1.PodSpec{
		PriorityClassName:             name,
		PreemptionPolicy:              new(corev1.PreemptNever),
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(1)),
		Affinity: &corev1.Affinity{
			NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: NodeTerms(nodes),
			}},
			PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{portLabel: port}},
				TopologyKey:   corev1.LabelHostname,
			}}},
		},
		Containers: []corev1.Container{{
			Name:    "placeholder",
			Image:   s.Image,
			Command: []string{executable, Argument},
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
				corev1.ResourceCPU:    resource.MustParse("1m"),
				corev1.ResourceMemory: resource.MustParse("16Mi"),
			}},
			SecurityContext: &corev1.SecurityContext{
				RunAsNonRoot:             new(true),
				RunAsUser:                new(int64(nonRoot)),
				ReadOnlyRootFilesystem:   new(true),
				AllowPrivilegeEscalation: new(false),
				Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		}},
	}
	for _, secret := range s.ImagePullSecrets {
		pod.ImagePullSecrets = append(pod.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	return pod
}

var nodeOperators = map[selection.Operator]corev1.NodeSelectorOperator{
	selection.Equals:       corev1.NodeSelectorOpIn,
	selection.DoubleEquals: corev1.NodeSelectorOpIn,
	selection.In:           corev1.NodeSelectorOpIn,
	selection.NotEquals:    corev1.NodeSelectorOpNotIn,
	selection.NotIn:        corev1.NodeSelectorOpNotIn,
	selection.Exists:       corev1.NodeSelectorOpExists,
	selection.DoesNotExist: corev1.NodeSelectorOpDoesNotExist,
	selection.GreaterThan:  corev1.NodeSelectorOpGt,
	selection.LessThan:     corev1.NodeSelectorOpLt,
}

// NodeTerms keeps pods on nodes that may hold the addresses. A label that is false excludes no node.
func NodeTerms(selected []corev1.NodeSelectorRequirement) (terms []corev1.NodeSelectorTerm) {
	for _, included := range []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelNodeExcludeBalancers, Operator: corev1.NodeSelectorOpDoesNotExist},
		{Key: corev1.LabelNodeExcludeBalancers, Operator: corev1.NodeSelectorOpIn, Values: []string{"false"}},
	} {
		terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: append([]corev1.NodeSelectorRequirement{included}, selected...)})
	}
	return terms
}

// NodeRequirements translates a label selector.
func NodeRequirements(selector string) ([]corev1.NodeSelectorRequirement, error) {
	parsed, err := labels.ParseToRequirements(selector)
	if err != nil {
		return nil, err
	}
	var requirements []corev1.NodeSelectorRequirement
	for _, r := range parsed {
		requirements = append(requirements, corev1.NodeSelectorRequirement{Key: r.Key(), Operator: nodeOperators[r.Operator()], Values: r.ValuesUnsorted()})
	}
	return requirements, nil
}

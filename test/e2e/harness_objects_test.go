//go:build e2e

package e2e

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const smallestNodeClass = `
imageSelectorTerms: [{name: "ubuntu-k8s*"}]
subnetSelectorTerms: [{vpc: default, name: default}]
bootDisk: {size: 40Gi}
bootstrap: {family: Kubeadm}
`

func newNodeClass(name string) *v1alpha1.OxideNodeClass {
	nodeClass := &v1alpha1.OxideNodeClass{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if err := yaml.UnmarshalStrict([]byte(smallestNodeClass), &nodeClass.Spec); err != nil {
		panic(err)
	}
	return nodeClass
}

// newNodePool uses the NodeClass of the same name and the given instance types, or any.
// It never consolidates, and lets all its nodes be disrupted at once.
func newNodePool(name string, instanceTypes ...string) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pool.Spec.Disruption = karpv1.Disruption{
		ConsolidateAfter: karpv1.MustParseNillableDuration("Never"),
		Budgets:          []karpv1.Budget{{Nodes: "100%"}},
	}
	spec := &pool.Spec.Template.Spec
	spec.NodeClassRef = &karpv1.NodeClassReference{Group: "karpenter.k8s.oxide", Kind: "OxideNodeClass", Name: name}
	spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{}
	if len(instanceTypes) > 0 {
		spec.Requirements = append(spec.Requirements, karpv1.NodeSelectorRequirementWithMinValues{
			Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpIn, Values: instanceTypes,
		})
	}
	return pool
}

// consolidating makes a NodePool consolidate as soon as it can.
func consolidating(pool *karpv1.NodePool) *karpv1.NodePool {
	pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
	return pool
}

// newDeployment has pods labelled app=name that each request cpu and memory.
func newDeployment(name string, replicas int32, cpu, memory string) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas,
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{Containers: []corev1.Container{
					{Name: "app", Image: "app", Resources: corev1.ResourceRequirements{Requests: requests}},
				}},
			},
		},
	}
}

// onePerNode keeps a Deployment's pods apart.
func onePerNode(deployment *appsv1.Deployment) *appsv1.Deployment {
	deployment.Spec.Template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelHostname, LabelSelector: deployment.Spec.Selector},
		},
	}}
	return deployment
}

// newLoadBalancer is a Service for the Deployment of the same name.
func newLoadBalancer(name string, port int32) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: corev1.ServiceSpec{
			Type:     corev1.ServiceTypeLoadBalancer,
			Selector: map[string]string{"app": name},
			Ports:    []corev1.ServicePort{{Port: port}},
		},
	}
}

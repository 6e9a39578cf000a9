//go:build bench

package bench

import (
	"fmt"
	"math"
	"math/rand/v2"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const oxideNodeClass = `
apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: default}
spec:
  imageSelectorTerms: [{name: "ubuntu-k8s*"}]
  subnetSelectorTerms: [{vpc: default, name: default}]
  bootDisk: {size: 40Gi}
  bootstrap: {family: Kubeadm}
`

// nodePool allows every instance type that an ordinary pool would, and consolidates nothing until told to.
func nodePool(nodeClass karpv1.NodeClassReference) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	pool.Spec.Disruption = karpv1.Disruption{
		ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmpty,
		ConsolidateAfter:    karpv1.MustParseNillableDuration("Never"),
		Budgets:             []karpv1.Budget{{Nodes: "100%"}},
	}
	pool.Spec.Template.Spec.NodeClassRef = &nodeClass
	pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
		{Key: corev1.LabelArchStable, Operator: corev1.NodeSelectorOpIn, Values: []string{karpv1.ArchitectureAmd64}},
		{Key: corev1.LabelOSStable, Operator: corev1.NodeSelectorOpIn, Values: []string{string(corev1.Linux)}},
		{Key: karpv1.CapacityTypeLabelKey, Operator: corev1.NodeSelectorOpIn, Values: []string{karpv1.CapacityTypeOnDemand}},
	}
	return pool
}

func deployment(name string, replicas int, cpu, memory string) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(replicas)),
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

func smallAndLarge(replicas int) []*appsv1.Deployment {
	return []*appsv1.Deployment{deployment("small", replicas, "900m", "3100Mi"), deployment("large", replicas, "3500m", "28Gi")}
}

// unlike draws 20 Deployments with about so many pods in all: from 250m to 4 vCPUs, and from 1 to 12 GiB for each vCPU.
func unlike(seed uint64, pods int) (deployments []*appsv1.Deployment) {
	const count = 20
	random := rand.New(rand.NewPCG(seed, seed))
	// between is as likely to be in any doubling of its range.
	between := func(low, high float64) float64 { return low * math.Pow(high/low, random.Float64()) }
	for i := range count {
		cpus := between(0.25, 4)
		replicas := math.Ceil(float64(pods) / count * (0.5 + random.Float64()))
		deployments = append(deployments, deployment(fmt.Sprint("app-", i), int(replicas), fmt.Sprintf("%.0fm", 1000*cpus), fmt.Sprintf("%.0fMi", 1024*cpus*between(1, 12))))
	}
	return deployments
}

// onePerNode keeps pods apart by a host port. With anti-affinity, the schedulers' time would hide the providers'.
func onePerNode(replicas int) *appsv1.Deployment {
	d := deployment("web", replicas, "1", "1Gi")
	d.Spec.Template.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 8080, HostPort: 8080}}
	return d
}

func loadBalancer() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "web"},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": "web"}, Ports: []corev1.ServicePort{{Port: 443}},
		},
	}
}

package convert

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

var (
	serverMetadata    = []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"}
	serverAnnotations = []string{
		corev1.LastAppliedConfigAnnotation, "karpenter.sh/nodepool-hash", "karpenter.sh/nodepool-hash-version",
		awsGroup + "/ec2nodeclass-hash", awsGroup + "/ec2nodeclass-hash-version",
	}
	// allocated are a Service's fields that are taken from its cluster's ranges.
	allocated = []string{"clusterIP", "clusterIPs", "healthCheckNodePort"}
)

// removeServerFields makes the output of kubectl get acceptable to another cluster. No user wrote these, so no comment
// keeps them.
func removeServerFields(o *object) {
	metadata := o.get("metadata")
	if !metadata.get("uid").exists() && !metadata.get("resourceVersion").exists() {
		return
	}
	o.changed = true
	remove(o.field, "status")
	remove(metadata, serverMetadata...)
	remove(metadata.get("annotations"), serverAnnotations...)
	o.drop(metadata, warning("Its owner has another UID in the new cluster, which would delete it for that. If the owner makes it, leave it out."), metadata.get("ownerReferences"))
	// No controller here would lift AWS's finalizers, and ours add their own.
	finalizers := metadata.get("finalizers")
	for _, finalizer := range finalizers.items() {
		if name := finalizer.text(); isAWSName(name) || strings.HasPrefix(name, "service.kubernetes.io/") {
			finalizers.replace(finalizer)
		}
	}
	for _, key := range []string{"annotations", "finalizers"} {
		if f := metadata.get(key); f.exists() && len(f.value.Content) == 0 {
			metadata.replace(f)
		}
	}
	if spec := o.get("spec"); o.kind() == "Service" && spec.get("clusterIP").text() != corev1.ClusterIPNone {
		remove(spec, allocated...)
		if spec.get("type").text() == string(corev1.ServiceTypeLoadBalancer) {
			for _, port := range spec.get("ports").items() {
				remove(port, "nodePort")
			}
		}
	}
}

func remove(mapping field, keys ...string) {
	for _, key := range keys {
		if child := mapping.get(key); child.exists() {
			mapping.replace(child)
		}
	}
}

// isAWSName reports whether a label, a taint, a finalizer or an API version is in one of AWS's domains.
func isAWSName(name string) bool {
	domain, _, _ := strings.Cut(name, "/")
	for _, suffix := range []string{".k8s.aws", ".amazonaws.com", ".aws.com", ".amazon.com", ".eksctl.io"} {
		if strings.HasSuffix("."+domain, suffix) {
			return true
		}
	}
	return false
}

// warnOfAWSServices names what is left of AWS in an object: an IAM role, an ALB, an EBS driver.
func warnOfAWSServices(o *object) {
	names := []string{o.apiVersion(), o.get("provisioner").text(), o.get("spec", "csi", "driver").text(), o.get("spec", "controller").text()}
	if class := cmp.Or(o.get("spec", "ingressClassName").text(), o.get("metadata", "annotations", "kubernetes.io/ingress.class").text()); class == "alb" {
		o.warn("The ingress class alb is left as it is, though it needs AWS.")
		return
	}
	for _, annotation := range o.get("metadata", "annotations").fields() {
		names = append(names, annotation.name())
	}
	for _, name := range names {
		if isAWSName(name) || strings.HasPrefix(name, "alb.ingress.kubernetes.io/") || name == "kubernetes.io/aws-ebs" {
			o.warn(name + " is left as it is, though it needs AWS.")
			return
		}
	}
}

package v1alpha1

// Bootstrap says how a node joins the cluster.
//
// +kubebuilder:validation:XValidation:rule="has(self.talosConfigSecretRef) == (self.family == 'Talos')",message="set talosConfigSecretRef when, and only when, family is Talos"
// +kubebuilder:validation:XValidation:rule="has(self.template) == (self.family == 'Custom')",message="set template when, and only when, family is Custom"
type Bootstrap struct {
	// The Kubernetes distribution in the image.
	Family BootstrapFamily `json:"family"`
	// The URL that nodes join through. When it is unset, it is discovered.
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="self.startsWith('https://') && isURL(self) && url(self).getHostname() != ''",message="must be a URL such as https://10.0.0.1:6443"
	Endpoint string `json:"endpoint,omitempty"`
	// The cluster's CA certificates as PEM. When it is unset, they are discovered.
	// +kubebuilder:validation:MaxLength=16384
	// +kubebuilder:validation:XValidation:rule="self.contains('-----BEGIN CERTIFICATE-----') && !self.contains('PRIVATE KEY')",message="must be PEM certificates, not base64, with no private key"
	CABundle string `json:"caBundle,omitempty"`
	// A join token that all nodes share, in place of a short-lived one for each.
	TokenSecretRef *SecretKeyRef `json:"tokenSecretRef,omitempty"`
	// For `Talos`: the worker machine config.
	TalosConfigSecretRef *SecretKeyRef `json:"talosConfigSecretRef,omitempty"`
	// For `Custom`: a Go template of the user data.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=32768
	Template string `json:"template,omitempty"`
}

// BootstrapFamily is a way of joining.
// +kubebuilder:validation:Enum=Kubeadm;RKE2;K3s;Talos;Custom
type BootstrapFamily string

// The families.
const (
	FamilyKubeadm BootstrapFamily = "Kubeadm"
	FamilyRKE2    BootstrapFamily = "RKE2"
	FamilyK3s     BootstrapFamily = "K3s"
	FamilyTalos   BootstrapFamily = "Talos"
	FamilyCustom  BootstrapFamily = "Custom"
)

package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// OxideNodeClass says how Karpenter builds nodes on an Oxide rack.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=oxidenodeclasses,scope=Cluster,categories=karpenter,shortName={onc,oncs}
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=`.status.image.name`
// +kubebuilder:printcolumn:name="Family",type=string,JSONPath=`.spec.bootstrap.family`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type OxideNodeClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec OxideNodeClassSpec `json:"spec"`
	// +optional
	Status OxideNodeClassStatus `json:"status,omitzero"`
}

// OxideNodeClassList is a list of OxideNodeClasses.
//
// +kubebuilder:object:root=true
type OxideNodeClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []OxideNodeClass `json:"items"`
}

// OxideNodeClassSpec is what the user asks for. An empty field means its default.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.userData) && has(self.userDataSecretRef))",message="set userData or userDataSecretRef, not both"
// +kubebuilder:validation:XValidation:rule="!has(self.network) || !has(self.network.ephemeralIPs) || self.network.ephemeralIPs.all(e, has(self.network.ipFamilies) ? e.family in self.network.ipFamilies : e.family == 'IPv4')",message="the family of each ephemeral IP must be in network.ipFamilies"
type OxideNodeClassSpec struct {
	// Selects the boot image. Of all the images that match any term, the newest is used.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=30
	ImageSelectorTerms []ImageSelectorTerm `json:"imageSelectorTerms"`
	// Selects the subnets. They are used in the order of the terms, the next when one is full.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=30
	SubnetSelectorTerms []SubnetSelectorTerm `json:"subnetSelectorTerms"`
	// The disk that is made from the image.
	BootDisk BootDisk `json:"bootDisk"`
	// More disks, made and deleted with each node.
	// +kubebuilder:validation:MaxItems=11
	// +kubebuilder:validation:XValidation:rule="self.filter(d, has(d.kubeletStorage) && d.kubeletStorage).size() <= 1",message="only one data disk may set kubeletStorage"
	// +kubebuilder:validation:XValidation:rule="self.all(d, !has(d.mountPath) || self.exists_one(e, has(e.mountPath) && e.mountPath == d.mountPath))",message="each mountPath must be different"
	// +listType=map
	// +listMapKey=name
	DataDisks []DataDisk `json:"dataDisks,omitempty"`
	// How a node joins the cluster.
	Bootstrap Bootstrap `json:"bootstrap"`
	// Your own cloud-config, script or MIME document. It runs before the join.
	// +kubebuilder:validation:MaxLength=32768
	UserData string `json:"userData,omitempty"`
	// The same as userData, from a Secret.
	UserDataSecretRef *SecretKeyRef `json:"userDataSecretRef,omitempty"`
	// Settings for the kubelet. They also feed the allocatable resources that Karpenter plans with.
	// +optional
	Kubelet Kubelet `json:"kubelet,omitzero"`
	// The node's network interface.
	// +optional
	Network Network `json:"network,omitzero"`
	// The SSH keys to install. With none, none is installed.
	// +kubebuilder:validation:MaxItems=100
	SSHKeys []SSHKey `json:"sshKeys,omitempty"`
	// Whether the rack restarts an instance that has failed, unless it has a Local disk. The provider does so either
	// way, after 20 seconds.
	// +kubebuilder:default=BestEffort
	AutoRestartPolicy AutoRestartPolicy `json:"autoRestartPolicy,omitempty"`
	// How nodes are spread over sleds.
	// +optional
	SledSpread SledSpread `json:"sledSpread,omitzero"`
	// Holds every node to one CPU platform. When it is unset, pods and NodePools may require one by label.
	CPUPlatform CPUPlatform `json:"cpuPlatform,omitempty"`
	// Offers the silo's quota as the capacity type `reserved`, which lets Karpenter replace nodes on a full rack
	// by removing the old one first.
	ReservedCapacity bool `json:"reservedCapacity,omitempty"`
}

// ImageSelectorTerm matches the images that fit all of its fields.
//
// +kubebuilder:validation:XValidation:rule="has(self.id) || has(self.name) || has(self.os)",message="set id, name or os"
// +kubebuilder:validation:XValidation:rule="!has(self.id) || !(has(self.name) || has(self.os) || has(self.version) || has(self.scope))",message="id cannot be combined with other fields"
type ImageSelectorTerm struct {
	// The image's ID.
	ID objectID `json:"id,omitempty"`
	// The image's name, in which `*` and `?` are wildcards.
	Name namePattern `json:"name,omitempty"`
	// The image's operating system, exactly as the rack has it.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=255
	OS string `json:"os,omitempty"`
	// The image's version, exactly as the rack has it.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=255
	Version string `json:"version,omitempty"`
	// Where to look. When it is unset, both places are searched.
	Scope ImageScope `json:"scope,omitempty"`
}

// ImageScope is where an image is kept.
// +kubebuilder:validation:Enum=project;silo
type ImageScope string

// The scopes of an image.
const (
	ImageScopeProject ImageScope = "project"
	ImageScopeSilo    ImageScope = "silo"
)

// objectID is the UUID of an object on the rack.
// +kubebuilder:validation:MaxLength=36
// +kubebuilder:validation:Pattern=`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`
type objectID = string

// nameOrID is the name or the UUID of an object on the rack.
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`
type nameOrID = string

// namePattern is a name in which * and ? are wildcards.
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^[a-z0-9*?-]+$`
type namePattern = string

// SecretKeyRef names a value of a Secret in the provider's own namespace.
type SecretKeyRef struct {
	// The name of a Secret in the provider's namespace.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`
	Name string `json:"name"`
	// The key within the Secret.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]+$`
	Key string `json:"key"`
}

// SSHKey is a public key for the image's default user.
//
// +kubebuilder:validation:XValidation:rule="has(self.name) != has(self.publicKey)",message="set either name or publicKey"
type SSHKey struct {
	// The name or ID of a key of the Oxide user whose token the provider has.
	Name nameOrID `json:"name,omitempty"`
	// One line as in `authorized_keys`.
	// +kubebuilder:validation:MaxLength=4096
	// +kubebuilder:validation:Pattern=`^(ssh|ecdsa|sk)-[a-z0-9@.-]+ [A-Za-z0-9+/=]+( [^\r\n]*)?\s*$`
	PublicKey string `json:"publicKey,omitempty"`
}

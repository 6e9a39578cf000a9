package v1alpha1

// Labels of nodes, which pods and NodePools can require.
const (
	// LabelInstanceCPU is the number of vCPUs.
	LabelInstanceCPU = Group + "/instance-cpu"
	// LabelInstanceMemory is the instance's memory in GiB.
	LabelInstanceMemory = Group + "/instance-memory"
	// LabelInstanceMemoryPerCPU is the GiB of memory for each vCPU, rounded down.
	LabelInstanceMemoryPerCPU = Group + "/instance-memory-per-cpu"
	// LabelCPUPlatform is the CPU platform that the instance requires of its sled, if it requires one.
	LabelCPUPlatform = Group + "/cpu-platform"
	// LabelReservationID is set on nodes whose capacity type is reserved.
	LabelReservationID = Group + "/reservation-id"
	// LabelProject is the name of the project that holds the instance.
	LabelProject = "k8s.oxide/project"
)

// LabelSled is the ID of a node's sled, for use as a topology key. The rack chooses it, so it cannot be required.
const LabelSled = "topology.k8s.oxide/sled"

// Annotations that record what a NodeClaim was launched with.
const (
	// AnnotationHash is the hash of the NodeClass's spec.
	AnnotationHash = Group + "/nodeclass-hash"
	// AnnotationHashVersion is the version of the function that made the hash.
	AnnotationHashVersion = Group + "/nodeclass-hash-version"
	// AnnotationImageID is the ID of the boot disk's image.
	AnnotationImageID = Group + "/image-id"
	// AnnotationSubnetID is the ID of the NIC's subnet.
	AnnotationSubnetID = Group + "/subnet-id"
	// AnnotationResolvedHash is the hash of the IDs of the SSH keys, IP pools, groups and data disk sources.
	AnnotationResolvedHash = Group + "/resolved-hash"
)

// AnnotationUndecodable is never stored. On the provider's and the plugin's own copy of a NodeClass, it names the
// values of the spec that were left out because they cannot be decoded.
const AnnotationUndecodable = Group + "/undecodable"

// Finalizer keeps a NodeClass while NodeClaims use it.
const Finalizer = Group + "/termination"

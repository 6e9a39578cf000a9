package ownership

// These labels say that a Node's do-not-repair or do-not-disrupt annotation is the provider's, and not a person's.
const (
	RepairHeldLabel     = "karpenter.k8s.oxide/repair-held"
	DisruptionHeldLabel = "karpenter.k8s.oxide/disruption-held"
)

package v1alpha1

// AutoRestartPolicy says whether the rack restarts a failed instance.
// +kubebuilder:validation:Enum=BestEffort;Never
type AutoRestartPolicy string

// The restart policies. Empty means AutoRestartBestEffort.
const (
	AutoRestartBestEffort AutoRestartPolicy = "BestEffort"
	AutoRestartNever      AutoRestartPolicy = "Never"
)

// CPUPlatform is a kind of processor, spelled as the rack spells it.
// +kubebuilder:validation:Enum=amd_milan;amd_turin;amd_turin_v2
type CPUPlatform string

// The CPU platforms.
const (
	CPUPlatformMilan   CPUPlatform = "amd_milan"
	CPUPlatformTurin   CPUPlatform = "amd_turin"
	CPUPlatformTurinV2 CPUPlatform = "amd_turin_v2"
)

// SledSpread says which anti-affinity groups a node joins.
//
// +kubebuilder:validation:XValidation:rule="has(self.groups) == (has(self.policy) && self.policy == 'Groups')",message="set groups when, and only when, policy is Groups"
type SledSpread struct {
	// `Preferred` spreads a NodePool's nodes where it can. `Required` puts each on its own sled, which allows
	// 32 at most. `None` uses no group. `Groups` uses your own.
	// +kubebuilder:default=Preferred
	Policy SledSpreadPolicy `json:"policy,omitempty"`
	// Names or IDs of the project's anti-affinity groups. Each node joins all of them.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +listType=set
	Groups []nameOrID `json:"groups,omitempty"`
}

// SledSpreadPolicy is how strictly nodes are kept apart.
// +kubebuilder:validation:Enum=Preferred;Required;None;Groups
type SledSpreadPolicy string

// The spreading policies. Empty means SledSpreadPreferred.
const (
	SledSpreadPreferred SledSpreadPolicy = "Preferred"
	SledSpreadRequired  SledSpreadPolicy = "Required"
	SledSpreadNone      SledSpreadPolicy = "None"
	SledSpreadGroups    SledSpreadPolicy = "Groups"
)

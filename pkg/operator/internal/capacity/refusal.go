package capacity

// Cause is why a launch was given up. Its values are the "cause" label of the refusal metric.
type Cause string

// The causes of a refusal.
const (
	Quota      Cause = "quota"
	NoSled     Cause = "no_sled"
	NoStorage  Cause = "no_storage"
	SubnetFull Cause = "subnet_full"
	PoolEmpty  Cause = "pool_empty"
	GroupFull  Cause = "group_full"
	// Rejected is a request that the rack would never accept, such as one for a deleted image.
	Rejected Cause = "rejected"
	// NoShape is a NodeClaim that no shape of the catalogue satisfies.
	NoShape Cause = "no_shape"
	// NameTaken is an instance or disk of the launch's name that the launch cannot use.
	NameTaken Cause = "name_taken"
	// Stuck is an instance that stays in the state creating.
	Stuck Cause = "stuck"
	// CreateFailed is a slow create that the rack undid after we had stopped waiting for its answer.
	CreateFailed Cause = "create_failed"
	// StartFailed is a start that the rack placed and then could not carry out, as on a sled that is down.
	StartFailed Cause = "start_failed"
	// TimedOut is a launch that met errors, or waited for its turn, until its deadline.
	TimedOut Cause = "timed_out"
	// Volumes is a NodeClaim for a volume set whose disks it may not have.
	Volumes Cause = "volumes"
)

// Causes lists every cause.
var Causes = []Cause{Quota, NoSled, NoStorage, SubnetFull, PoolEmpty, GroupFull, Rejected, NoShape, NameTaken, Stuck, CreateFailed, StartFailed, TimedOut, Volumes}

var wording = map[Cause]struct{ reason, problem, advice string }{
	Quota: {"QuotaExceeded", "The silo's quota has no room",
		"Free some of it, lower --quota-reserve, or ask the rack's operator to raise it."},
	NoSled: {"NoSledFits", "The quota has room but no sled does",
		"Smaller shapes are tried meanwhile. If no sled is that large, lower --max-instance-size."},
	NoStorage: {"RackStorageFull", "The quota has room but the rack's drives do not",
		"Delete unused disks and snapshots, use smaller disks, or tell the rack's operator."},
	SubnetFull: {"SubnetFull", "No selected subnet has an address left",
		"Add a subnet to the NodeClass's subnetSelectorTerms."},
	PoolEmpty: {"IPPoolEmpty", "An IP pool has no address left",
		"Free floating or ephemeral IPs, or ask the rack's operator to add a range to the pool."},
	GroupFull: {"AntiAffinityGroupFull", "An anti-affinity group has the 32 members that it may have",
		"Add a NodePool, or let the NodeClass prefer spreading instead of requiring it."},
	Rejected: {"LaunchRejected", "The launch is not valid",
		"Correct the NodeClass, or restore what it names."},
	NoShape: {"NoShapeMatches", "No instance type meets the NodeClaim's requirements and requests",
		"Loosen them, or raise --max-instance-size."},
	NameTaken: {"NameTaken", "A name that the launch needs is taken",
		"The next NodeClaim gets other names."},
	Stuck: {"InstanceStuck", "The rack does not finish creating the instance",
		"It is replaced, and deleted once the rack allows that. If this repeats, tell the rack's operator."},
	CreateFailed: {"CreateFailed", "The instance was gone before its first start",
		"If this repeats, ask the rack's operator whether its drives or an IP pool are full."},
	StartFailed: {"StartFailed", "The rack could not start the instance, probably on a sled that is down",
		"It is replaced. If this repeats, ask the rack's operator to restore or expunge the sled; if the rack is only slow, raise --start-timeout."},
	TimedOut: {"LaunchTimedOut", "The launch did not finish in time",
		"Check the rack's API and the token. If both are well, raise --max-concurrent-launches or --launch-timeout."},
	Volumes: {"VolumesUnavailable", "The node cannot have the disks of its volume set",
		"If a pod keeps waiting for them, kubectl oxide explain says what to do."},
}

// Refusal is a launch that will not be tried again for the same NodeClaim.
type Refusal struct {
	Cause  Cause
	Detail string
}

// Refuse returns a refusal. Detail is a clause with the figures or the rack's own words.
func Refuse(cause Cause, detail string) *Refusal { return &Refusal{Cause: cause, Detail: detail} }

// Reason is the reason of the refusal's Event.
func (r *Refusal) Reason() string { return wording[r.Cause].reason }

// Error says what happened and what to do about it.
func (r *Refusal) Error() string {
	words := wording[r.Cause]
	return words.problem + " (" + r.Detail + "). " + words.advice
}

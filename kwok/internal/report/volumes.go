package report

import "slices"

// Volume is a PersistentVolume that is one of the rack's disks, and what became of it.
type Volume struct {
	Name string `json:"name"`
	// Claim is namespace/name.
	Claim         string `json:"claim"`
	Disk          string `json:"disk"`
	SizeGiB       int64  `json:"sizeGiB"`
	ReclaimPolicy string `json:"reclaimPolicy"`
	// Node is where a pod last ran with it, if one ever did.
	Node  string `json:"node"`
	Moves []Move `json:"moves"`
	// PodWaiting is how long pods have waited for it since one last ran.
	PodWaiting Seconds `json:"podWaitingSeconds"`
	Fate       Fate    `json:"fate"`
	LostAt     Seconds `json:"lostAtSeconds,omitzero"`
	Cause      string  `json:"cause,omitempty"`
}

// Move is a volume's way from one node to the next. It ends when a pod runs there.
type Move struct {
	At   Seconds `json:"atSeconds"`
	From string  `json:"from"`
	To   string  `json:"to"`
	// PodDown is how long it had a pod, but none that ran.
	PodDown Seconds `json:"podDownSeconds"`
}

// Volumes is the volumes of a run.
type Volumes []Volume

// With returns those that met a fate.
func (all Volumes) With(fate Fate) Volumes {
	return slices.DeleteFunc(slices.Clone(all), func(v Volume) bool { return v.Fate != fate })
}

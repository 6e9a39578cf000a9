package oxide

import (
	"context"
	"net/http"
)

// InstanceCreate describes a new instance. It is always created stopped,
// because a create that also starts hides the start's failure.
type InstanceCreate struct {
	Name        string
	Description string
	Hostname    string
	CPUs        int64
	Memory      int64
	UserData    []byte
	BootDisk    DiskCreate
	DataDisks   []DiskCreate
	NIC         NICCreate
	// EphemeralIPs has at most one pool for each IP version.
	EphemeralIPs []PoolSelector
	// SSHKeys are names or IDs of the user's keys. None means none.
	SSHKeys            []string
	AntiAffinityGroups []string
	AutoRestartPolicy  AutoRestartPolicy
	CPUPlatform        CPUPlatform
	JumboFrames        bool
}

// DiskCreate describes a new disk. With no image or snapshot it is blank.
type DiskCreate struct {
	Name        string
	Description string
	Size        int64
	// Local puts a blank disk on the instance's sled.
	Local      bool
	ImageID    string
	SnapshotID string
}

// NICCreate describes an instance's only NIC. The API takes the VPC and the subnet by name.
type NICCreate struct {
	VPC, Subnet string
	Stack       IPStack
}

// createTimeoutFactor allows for the disks, which are made within the call.
const createTimeoutFactor = 4

// InstanceCreate makes a stopped instance with its disks and NIC, or nothing.
func (c *Client) InstanceCreate(ctx context.Context, spec InstanceCreate) (Instance, error) {
	r := c.all(instances, "instance_create").with(http.MethodPost, spec.body())
	r.timeout = createTimeoutFactor * c.config.Timeout
	return call[Instance](ctx, c, r)
}

type instanceBody struct {
	Name               string            `json:"name"`
	Description        string            `json:"description"`
	Hostname           string            `json:"hostname"`
	CPUs               int64             `json:"ncpus"`
	Memory             int64             `json:"memory"`
	UserData           []byte            `json:"user_data,omitempty"`
	BootDisk           diskBody          `json:"boot_disk"`
	Disks              []diskBody        `json:"disks,omitempty"`
	NICs               nicsBody          `json:"network_interfaces"`
	ExternalIPs        []externalIPBody  `json:"external_ips,omitempty"`
	SSHKeys            []string          `json:"ssh_public_keys"`
	AntiAffinityGroups []string          `json:"anti_affinity_groups,omitempty"`
	AutoRestartPolicy  AutoRestartPolicy `json:"auto_restart_policy,omitempty"`
	CPUPlatform        CPUPlatform       `json:"cpu_platform,omitempty"`
	JumboFrames        bool              `json:"enable_jumbo_frames"`
	Start              bool              `json:"start"`
}

type externalIPBody struct {
	Type string       `json:"type"`
	Pool PoolSelector `json:"pool_selector"`
}

func (s InstanceCreate) body() instanceBody {
	body := instanceBody{
		Name:        s.Name,
		Description: s.Description,
		Hostname:    s.Hostname,
		CPUs:        s.CPUs,
		Memory:      s.Memory,
		UserData:    s.UserData,
		BootDisk:    s.BootDisk.body(),
		NICs:        s.NIC.body(),
		// Null would install every key of the token's user.
		SSHKeys:            orEmpty(s.SSHKeys),
		AntiAffinityGroups: s.AntiAffinityGroups,
		AutoRestartPolicy:  s.AutoRestartPolicy,
		CPUPlatform:        s.CPUPlatform,
		JumboFrames:        s.JumboFrames,
	}
	for _, disk := range s.DataDisks {
		body.Disks = append(body.Disks, disk.body())
	}
	for _, pool := range s.EphemeralIPs {
		body.ExternalIPs = append(body.ExternalIPs, externalIPBody{Type: "ephemeral", Pool: pool})
	}
	return body
}

type diskBody struct {
	// Type is set only within an instance's create.
	Type        string `json:"type,omitempty"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Size        int64  `json:"size"`
	Backend     struct {
		Type   string         `json:"type"`
		Source diskSourceBody `json:"disk_source,omitzero"`
	} `json:"disk_backend"`
}

type diskSourceBody struct {
	Type       string `json:"type"`
	BlockSize  int    `json:"block_size,omitempty"`
	ImageID    string `json:"image_id,omitempty"`
	SnapshotID string `json:"snapshot_id,omitempty"`
}

func (d DiskCreate) body() diskBody {
	body := diskBody{Type: "create", Name: d.Name, Description: d.Description, Size: d.Size}
	body.Backend.Type = "distributed"
	switch {
	case d.Local:
		body.Backend.Type = "local"
	case d.ImageID != "":
		body.Backend.Source = diskSourceBody{Type: "image", ImageID: d.ImageID}
	case d.SnapshotID != "":
		body.Backend.Source = diskSourceBody{Type: "snapshot", SnapshotID: d.SnapshotID}
	default:
		body.Backend.Source = diskSourceBody{Type: "blank", BlockSize: 4096}
	}
	return body
}

type nicsBody struct {
	Type   string    `json:"type"`
	Params []nicBody `json:"params"`
}

type nicBody struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	VPC         string `json:"vpc_name"`
	Subnet      string `json:"subnet_name"`
	IPConfig    struct {
		Type  IPStack      `json:"type"`
		Value ipConfigBody `json:"value"`
	} `json:"ip_config"`
}

// ipConfigBody has IP for one family, or V4 and V6 for both.
type ipConfigBody struct {
	IP struct {
		Type string `json:"type"`
	} `json:"ip,omitzero"`
	V4 *ipConfigBody `json:"v4,omitempty"`
	V6 *ipConfigBody `json:"v6,omitempty"`
}

func (n NICCreate) body() nicsBody {
	var auto ipConfigBody
	auto.IP.Type = "auto"
	nic := nicBody{Name: "net0", VPC: n.VPC, Subnet: n.Subnet}
	nic.IPConfig.Type, nic.IPConfig.Value = n.Stack, auto
	if n.Stack == DualStack {
		nic.IPConfig.Value = ipConfigBody{V4: &auto, V6: &auto}
	}
	return nicsBody{Type: "create", Params: []nicBody{nic}}
}

package rack

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/clock"
)

const (
	maxSleds      = 10000
	maxFixedNodes = 10000
	maxDrives     = 64
)

// Validate reports the first thing that keeps a rack from being built as described.
func (cfg Config) Validate() error {
	_, err := New(cfg, clock.RealClock{})
	return err
}

func (cfg Config) checkSettings() error {
	if _, err := version.ParseSemantic(cfg.APIVersion); err != nil {
		return fmt.Errorf("apiVersion: %q is not an Oxide API version such as %s", cfg.APIVersion, DefaultConfig().APIVersion)
	}
	if err := checkName(cfg.Silo); err != nil {
		return fmt.Errorf("silo: %w", err)
	}
	if cfg.NodeLease < time.Second {
		return errors.New("nodeLease: must be at least 1s")
	}
	return cfg.Roles.check()
}

func (roles Roles) check() error {
	return cmp.Or(checkChoice("roles.silo", roles.Silo, roleOrder[1:]...), checkChoice("roles.project", roles.Project, roleOrder[1:]...))
}

// checkChoice accepts the choices and the empty value.
func checkChoice[T ~string](key string, value T, choices ...T) error {
	if value != "" && !slices.Contains(choices, value) {
		return fmt.Errorf("%s: %q is not one of %q", key, value, choices)
	}
	return nil
}

// populate builds what the configuration declares.
func (r *Rack) populate() error {
	cfg := r.config
	r.rackID, r.siloID = r.newID(), r.newID()
	r.token = r.AddToken(cfg.Roles, time.Time{})
	var err error
	if r.project, err = r.addProject(cfg.Project); err != nil {
		return fmt.Errorf("project: %w", err)
	}
	for _, step := range []func() error{
		each("sleds", cfg.Sleds, r.addSleds),
		each("images", cfg.Images, discardResult(r.AddImage)),
		each("snapshots", cfg.Snapshots, r.addSnapshot),
		each("subnets", cfg.Subnets, func(spec Subnet) error { return r.addSubnet(r.project, spec) }),
		each("pools", cfg.Pools, r.addPool),
		each("sshKeys", cfg.SSHKeys, r.addSSHKey),
		each("antiAffinityGroups", cfg.Groups, discardResult(r.AddGroup)),
		// Addresses that are asked for by number go first, before fixed nodes take any for SNAT.
		each("floatingIPs", cfg.FloatingIPs, func(spec Address) error {
			spec.Instance = ""
			return discardResult(r.AddFloatingIP)(spec)
		}),
		each("fixedNodes", cfg.FixedNodes, r.addFixedNodes),
		each("floatingIPs", cfg.FloatingIPs, func(spec Address) error { return r.MoveFloatingIP(spec.Name, spec.Instance) }),
	} {
		if err := step(); err != nil {
			return err
		}
	}
	// This comes last because a silo can be over its quota and still have its nodes.
	r.otherUsage = cfg.OtherUsage
	return nil
}

func each[T any](key string, specs []T, add func(T) error) func() error {
	return func() error {
		for i, spec := range specs {
			if err := add(spec); err != nil {
				return fmt.Errorf("%s[%d]: %w", key, i, err)
			}
		}
		return nil
	}
}

func discardResult[T, R any](add func(T) (R, error)) func(T) error {
	return func(spec T) error {
		_, err := add(spec)
		return err
	}
}

// declare returns the identity for an object from the rack file, which may give its ID.
func declare[T object](r *Rack, t *table[T], p *project, id, name string) (identity, error) {
	declared := r.newIdentity(p, name, "")
	if err := cmp.Or(checkName(name), t.checkFree(declared.parent, name)); err != nil || id == "" {
		return declared, err
	}
	parsed, err := uuid.Parse(id)
	if err != nil {
		return declared, fmt.Errorf("id: %q is not a UUID", id)
	}
	declared.ID = parsed.String()
	return declared, t.checkFree(declared.parent, declared.ID)
}

func (r *Rack) addProject(name string) (*project, error) {
	id, err := declare(r, &r.projects, nil, "", name)
	if err != nil {
		return nil, err
	}
	p := &project{id}
	p.project = p
	r.projects.add(p)
	return p, nil
}

func (r *Rack) ensureProject(name string) (*project, error) {
	if p, err := r.projects.find("", cmp.Or(name, r.project.Name)); err == nil {
		return p, nil
	}
	p, err := r.addProject(name)
	if err != nil {
		return nil, err
	}
	return p, r.addSubnet(p, Subnet{Name: "default"})
}

func (r *Rack) addSleds(spec SledGroup) error {
	if spec.Count > maxSleds-len(r.sleds) || spec.Drives > maxDrives {
		return fmt.Errorf("a simulated rack has at most %d sleds, of %d drives each", maxSleds, maxDrives)
	}
	if err := checkChoice("cpuPlatform", spec.CPUPlatform, "amd_milan", "amd_turin"); err != nil {
		return err
	}
	driveSize := cmp.Or(spec.DriveSize, 2*TiB)
	for range cmp.Or(spec.Count, 1) {
		s := &sled{
			index: len(r.sleds), record: r.newIdentity(nil, "", ""), driveSize: driveSize,
			freeOnDrive: slices.Repeat([]Bytes{driveSize}, cmp.Or(spec.Drives, 10)),
		}
		s.Sled = Sled{
			ID: s.record.ID, Serial: fmt.Sprintf("SIM%05d", s.index), CPUPlatform: cmp.Or(spec.CPUPlatform, "amd_milan"),
			CPUs: cmp.Or(spec.CPUs, 128), Memory: cmp.Or(spec.Memory, 800*GiB),
		}
		r.sleds = append(r.sleds, s)
	}
	return nil
}

func (r *Rack) afterAllImages() time.Time {
	created := r.now.Truncate(time.Second)
	for _, other := range r.images.byName {
		if !created.After(other.TimeCreated) {
			created = other.TimeCreated.Add(time.Second)
		}
	}
	return created
}

func (r *Rack) addSnapshot(spec Snapshot) error {
	id, err := declare(r, &r.snapshots, r.project, spec.ID, spec.Name)
	if err != nil {
		return err
	}
	s := &snapshot{id, r.project.ID, r.newID(), cmp.Or(spec.Size, 10*GiB), "ready"}
	r.snapshots.add(s)
	r.used.Storage += s.Size
	return nil
}

func (r *Rack) addSSHKey(spec SSHKey) error {
	id, err := declare(r, &r.sshKeys, nil, spec.ID, spec.Name)
	if err != nil {
		return err
	}
	r.sshKeys.add(&sshKey{identity: id, PublicKey: cmp.Or(spec.PublicKey, "ssh-ed25519 simulated "+spec.Name)})
	return nil
}

func (r *Rack) addFixedNodes(spec FixedNode) error {
	if err := spec.check(); err != nil {
		return err
	}
	for i := range max(spec.Count, 1) {
		name := spec.Name
		if spec.Count > 1 {
			name = fmt.Sprintf("%s-%d", spec.Name, i+1)
		}
		if _, err := r.addInstance(InstanceSpec{
			Name: name, CPUs: cmp.Or(spec.CPUs, 4), Memory: cmp.Or(spec.Memory, 16*GiB),
			BootDisk: cmp.Or(spec.BootDisk, 40*GiB), Subnet: spec.Subnet,
		}, &spec); err != nil {
			return err
		}
	}
	return nil
}

func (spec FixedNode) check() error {
	if spec.Count > maxFixedNodes {
		return fmt.Errorf("count: at most %d", maxFixedNodes)
	}
	for key, value := range spec.Labels {
		if problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(problems) > 0 {
			return fmt.Errorf("label %q: %s", key, strings.Join(problems, "; "))
		}
	}
	for _, taint := range spec.Taints {
		if len(validation.IsQualifiedName(taint.Key)) > 0 || !hasWord("NoSchedule PreferNoSchedule NoExecute", taint.Effect) {
			return fmt.Errorf("taint %q needs a valid key and an effect of NoSchedule, PreferNoSchedule or NoExecute", taint.Key)
		}
	}
	return checkName(spec.Name)
}

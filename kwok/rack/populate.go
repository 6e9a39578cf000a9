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
	fixedNodes := 0
	for _, spec := range cfg.FixedNodes {
		// A count that is too high by itself is reported with its entry.
		if spec.Count <= maxFixedNodes {
			fixedNodes += max(spec.Count, 1)
		}
	}
	if fixedNodes > maxFixedNodes {
		return fmt.Errorf("fixedNodes: there are %d, and the limit is %d", fixedNodes, maxFixedNodes)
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
func populate(r *Rack) error {
	cfg, nx := r.Config(), r.nexus
	nx.rackID, nx.siloID = nx.random.newID(), nx.random.newID()
	r.token = r.AddToken(cfg.Roles, time.Time{})
	var err error
	if nx.project, err = nx.addProject(cfg.Project); err != nil {
		return fmt.Errorf("project: %w", err)
	}
	for _, step := range []func() error{
		each("sleds", cfg.Sleds, nx.addSleds),
		each("images", cfg.Images, discardResult(r.AddImage)),
		each("snapshots", cfg.Snapshots, nx.addSnapshot),
		each("subnets", cfg.Subnets, func(spec Subnet) error { return nx.addSubnet(nx.project, spec) }),
		each("openPorts", cfg.OpenPorts, nx.openPorts),
		each("pools", cfg.Pools, nx.addPool),
		each("subnetPools", cfg.SubnetPools, nx.addSubnetPools),
		each("sshKeys", cfg.SSHKeys, nx.addSSHKey),
		each("antiAffinityGroups", cfg.Groups, discardResult(r.AddGroup)),
		// Addresses that are asked for by number go first, before fixed nodes take any for SNAT.
		each("floatingIPs", cfg.FloatingIPs, func(spec Address) error {
			spec.Instance = ""
			return discardResult(r.AddFloatingIP)(spec)
		}),
		each("fixedNodes", cfg.FixedNodes, nx.addFixedNodes),
		each("floatingIPs", cfg.FloatingIPs, func(spec Address) error { return r.MoveFloatingIP(spec.Name, spec.Instance) }),
		each("externalSubnets", cfg.ExternalSubnets, discardResult(r.AddExternalSubnet)),
	} {
		if err := step(); err != nil {
			return err
		}
	}
	// This comes last because a silo can be over its quota and still have its nodes.
	nx.capacity.otherUsage = cfg.OtherUsage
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
func declare[T object](nx *nexus, t *table[T], p *project, id, name string) (identity, error) {
	return declareAs(t, nx.newIdentity(p, name, ""), id)
}

func declareAs[T object](t *table[T], declared identity, id string) (identity, error) {
	if err := cmp.Or(checkName(declared.Name), t.checkFree(declared.parent, declared.Name)); err != nil || id == "" {
		return declared, err
	}
	parsed, err := uuid.Parse(id)
	if err != nil {
		return declared, fmt.Errorf("id: %q is not a UUID", id)
	}
	declared.ID = parsed.String()
	return declared, t.checkFree(declared.parent, declared.ID)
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

package scenario

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/manifest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/yamlfile"
)

// step is one action and its time. With neither At nor After, it waits until the cluster has settled.
type step struct {
	// At counts from the start of the run, and After from the previous step.
	At    *time.Duration `yaml:"at"`
	After *time.Duration `yaml:"after"`

	Apply       *apply      `yaml:"apply"`
	Scale       *scale      `yaml:"scale"`
	Delete      *deletion   `yaml:"delete"`
	Image       *newImage   `yaml:"image"`
	LoseSled    *sledLoss   `yaml:"loseSled"`
	ExpungeSled *expunge    `yaml:"expungeSled"`
	UpdateRack  *update     `yaml:"updateRack"`
	Quota       *newQuota   `yaml:"quota"`
	OtherUsage  *otherUsage `yaml:"otherUsage"`
	Outage      *outage     `yaml:"outage"`
	Wait        *wait       `yaml:"wait"`

	line   int
	action action
}

type action interface {
	// prepare checks the action before anything runs, given the objects that have been applied by its time.
	prepare(s *Scenario, known []manifest.Object) error
	do(ctx context.Context, r *run) error
	fmt.Stringer
}

func (s *step) UnmarshalYAML(node *yaml.Node) error {
	type plain step
	if err := yamlfile.DecodeNode(node, (*plain)(s)); err != nil {
		return err
	}
	actions := slices.Concat(given(s.Apply), given(s.Scale), given(s.Delete), given(s.Image), given(s.LoseSled),
		given(s.ExpungeSled), given(s.UpdateRack), given(s.Quota), given(s.OtherUsage), given(s.Outage), given(s.Wait))
	if len(actions) != 1 {
		return yamlfile.Errorf(node, "a step needs exactly one of apply, scale, delete, image, loseSled, expungeSled, updateRack, "+
			"quota, otherUsage, outage and wait, with a value, such as loseSled: {}")
	}
	if s.At != nil && s.After != nil {
		return yamlfile.Errorf(node, "a step cannot have both at and after")
	}
	s.line, s.action = node.Line, actions[0]
	return nil
}

func given[A interface {
	comparable
	action
}](candidate A) []action {
	var absent A
	if candidate == absent {
		return nil
	}
	return []action{candidate}
}

func (s step) when() string {
	switch {
	case s.At != nil:
		return "at " + s.At.String()
	case s.After != nil:
		return "after " + s.After.String()
	default:
		return "once settled"
	}
}

// wait does nothing for a while, so that slow things such as a long consolidateAfter can happen.
type wait struct {
	For time.Duration `yaml:"for"`
}

func (w *wait) prepare(*Scenario, []manifest.Object) error { return needsDuration("wait", w.For) }

func (w *wait) do(_ context.Context, r *run) error {
	r.later(w.For, "", func() error { return nil })
	return nil
}

func (w *wait) String() string { return "wait for " + w.For.String() }

func needsDuration(action string, d time.Duration) error {
	if d == 0 {
		return fmt.Errorf("%s needs a length, such as {for: 30s}", action)
	}
	return nil
}

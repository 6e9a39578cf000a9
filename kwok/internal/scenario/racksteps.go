package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/manifest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// newImage points NodeClasses at an image, which is added to the rack unless the rack file declares it.
type newImage struct {
	Name      string `yaml:"name"`
	NodeClass string `yaml:"nodeClass"`
	targets   []manifest.Object
}

func (a *newImage) prepare(s *Scenario, known []manifest.Object) error {
	for _, object := range known {
		if object.GetKind() == "OxideNodeClass" && cmp.Or(a.NodeClass, object.GetName()) == object.GetName() {
			a.targets = append(a.targets, object)
		}
	}
	if len(a.targets) == 0 {
		return fmt.Errorf("image: no manifest applied so far has an OxideNodeClass %s", a.NodeClass)
	}
	scratch, err := s.scratchRack()
	if err == nil {
		_, err = a.findOrAdd(scratch)
	}
	return err
}

func (a *newImage) findOrAdd(r *rack.Rack) (rack.Image, error) {
	for _, image := range r.State().Images {
		if image.Name == a.Name {
			return image, nil
		}
	}
	return r.AddImage(rack.Image{Name: a.Name})
}

func (a *newImage) do(ctx context.Context, r *run) error {
	image, err := a.findOrAdd(r.cluster.Rack)
	for _, target := range a.targets {
		if err == nil {
			r.wantedImages[target.GetName()] = image.ID
			err = r.patch(ctx, target, `{"spec": {"imageSelectorTerms": [{"id": %q}]}}`, image.ID)
		}
	}
	return err
}

func (a *newImage) String() string {
	return fmt.Sprintf("change the image of %s to %s", cmp.Or(a.NodeClass, "every NodeClass"), a.Name)
}

type sledLoss struct {
	// Sled defaults to the one with the most vCPUs in use.
	Sled *int `yaml:"sled"`
	// HolderOf, such as service/web, picks the sled of that Service's holder instead.
	HolderOf  string `yaml:"holderOf"`
	Namespace string `yaml:"namespace"`
	// Silent cuts the sled off without failing its instances.
	Silent bool          `yaml:"silent"`
	For    time.Duration `yaml:"for"`

	service manifest.Object
}

func (a *sledLoss) prepare(s *Scenario, known []manifest.Object) (err error) {
	if a.HolderOf != "" || a.Namespace != "" {
		if a.service, err = findObject(known, a.HolderOf, a.Namespace); err != nil {
			return fmt.Errorf("holderOf: %w", err)
		}
		if a.service.GetKind() != "Service" || a.Sled != nil {
			return errors.New("holderOf takes a Service, such as service/web, and does not go with sled")
		}
	}
	scratch, err := s.scratchRack()
	if err != nil {
		return err
	}
	return scratch.LoseSled(ptr.Deref(a.Sled, 0))
}

func (a *sledLoss) do(_ context.Context, r *run) error {
	index, err := a.choose(r.view, r.cluster.Rack.State().Sleds)
	if err != nil {
		return err
	}
	if a.For > 0 {
		r.later(a.For, fmt.Sprintf("sled %d returns", index), func() error { return r.cluster.Rack.RestoreSled(index) })
	}
	if a.Silent {
		return r.cluster.Rack.SilenceSled(index)
	}
	return r.cluster.Rack.LoseSled(index)
}

func (a *sledLoss) choose(v *view, sleds []rack.Sled) (int, error) {
	if a.HolderOf == "" {
		return ptr.Deref(a.Sled, busiest(sleds)), nil
	}
	live, problem := v.liveInstances(), noHolder
	for _, state := range addressStates(v) {
		if state.name != a.service.GetNamespace()+"/"+a.service.GetName() {
			continue
		}
		if holder, held := live[state.address.instanceID]; held {
			return holder.Sled, nil
		}
		problem = state.problem
	}
	return 0, fmt.Errorf("%s has no sled to lose: %s", a.service, problem)
}

func (a *sledLoss) String() string {
	verb, sled, length := "lose", "the busiest sled", "good"
	if a.Silent {
		verb = "silence"
	}
	if a.Sled != nil {
		sled = fmt.Sprint("sled ", *a.Sled)
	}
	if a.HolderOf != "" {
		sled = "the sled that holds " + a.service.String()
	}
	if a.For > 0 {
		length = a.For.String()
	}
	return fmt.Sprintf("%s %s for %s", verb, sled, length)
}

// busiest passes over lost sleds, on which starts may be waiting.
func busiest(sleds []rack.Sled) int {
	load := func(s rack.Sled) int {
		if s.Lost {
			return -1
		}
		return s.UsedCPUs
	}
	return slices.Index(sleds, slices.MaxFunc(sleds, func(a, b rack.Sled) int { return cmp.Compare(load(a), load(b)) }))
}

// expunge gives a sled up for good, with its local disks.
type expunge struct {
	// Sled defaults to the first that is lost or silent, or else to the busiest.
	Sled *int `yaml:"sled"`
}

func (a *expunge) prepare(s *Scenario, _ []manifest.Object) error {
	scratch, err := s.scratchRack()
	if err != nil {
		return err
	}
	return scratch.ExpungeSled(ptr.Deref(a.Sled, 0))
}

func (a *expunge) do(_ context.Context, r *run) error {
	return r.cluster.Rack.ExpungeSled(a.choose(r.cluster.Rack.State().Sleds))
}

func (a *expunge) choose(sleds []rack.Sled) int {
	index := slices.IndexFunc(sleds, func(s rack.Sled) bool { return (s.Lost || s.Silent) && !s.Expunged })
	if index < 0 {
		index = busiest(sleds)
	}
	return ptr.Deref(a.Sled, index)
}

func (a *expunge) String() string {
	if a.Sled != nil {
		return fmt.Sprint("expunge sled ", *a.Sled)
	}
	return "expunge the sled that is down, or else the busiest"
}

// update reboots every sled in turn.
type update rack.Update

func (a *update) prepare(s *Scenario, _ []manifest.Object) error {
	scratch, err := s.scratchRack()
	if err != nil {
		return err
	}
	length, err := scratch.UpdateSleds(rack.Update(*a))
	if err == nil && length >= s.Timeout {
		return fmt.Errorf("the update takes %s, which is not within the timeout of %s: raise timeout, or shorten away", length, s.Timeout)
	}
	return err
}

func (a *update) do(_ context.Context, r *run) error {
	length, err := r.cluster.Rack.UpdateSleds(rack.Update(*a))
	r.later(length, "the update ends", func() error { return nil })
	return err
}

func (a *update) String() string {
	state := "off"
	if a.Silent {
		state = "silent"
	}
	return fmt.Sprintf("update the rack: each sled in turn is %s for %s, with %s between them", state, a.Away, a.Between)
}

// amounts changes those resources that it names.
type amounts struct {
	CPUs    *int        `yaml:"cpus"`
	Memory  *rack.Bytes `yaml:"memory"`
	Storage *rack.Bytes `yaml:"storage"`
}

func (a amounts) check() error {
	if a == (amounts{}) {
		return errors.New("the step needs cpus, memory or storage")
	}
	return nil
}

func (a amounts) over(old rack.Resources) rack.Resources {
	return rack.Resources{CPUs: ptr.Deref(a.CPUs, old.CPUs), Memory: ptr.Deref(a.Memory, old.Memory), Storage: ptr.Deref(a.Storage, old.Storage)}
}

func (a amounts) String() string {
	var parts []string
	if a.CPUs != nil {
		parts = append(parts, fmt.Sprint(*a.CPUs, " vCPUs"))
	}
	if a.Memory != nil {
		parts = append(parts, a.Memory.String()+" of memory")
	}
	if a.Storage != nil {
		parts = append(parts, a.Storage.String()+" of storage")
	}
	return strings.Join(parts, ", ")
}

type newQuota amounts

func (a *newQuota) prepare(*Scenario, []manifest.Object) error { return amounts(*a).check() }

func (a *newQuota) do(_ context.Context, r *run) error {
	r.cluster.Rack.SetQuota(amounts(*a).over(r.cluster.Rack.State().Quota))
	return nil
}

func (a *newQuota) String() string { return "set the quota to " + amounts(*a).String() }

type otherUsage amounts

func (a *otherUsage) prepare(*Scenario, []manifest.Object) error { return amounts(*a).check() }

func (a *otherUsage) do(_ context.Context, r *run) error {
	r.cluster.Rack.SetOtherUsage(amounts(*a).over(r.cluster.Rack.State().OtherUsage))
	return nil
}

func (a *otherUsage) String() string { return "other tenants now hold " + amounts(*a).String() }

// outage makes every request to the rack fail. Instances keep running.
type outage struct {
	For    time.Duration `yaml:"for"`
	Status int           `yaml:"status"`
}

func (a *outage) fault() rack.Fault {
	return rack.Fault{Status: cmp.Or(a.Status, http.StatusServiceUnavailable)}
}

func (a *outage) prepare(s *Scenario, _ []manifest.Object) error {
	scratch, err := s.scratchRack()
	if err != nil {
		return err
	}
	return cmp.Or(needsDuration("outage", a.For), scratch.Inject(a.fault()))
}

func (a *outage) do(_ context.Context, r *run) error {
	r.outages++
	r.later(a.For, "the outage ends", func() error {
		if r.outages--; r.outages == 0 {
			r.cluster.Rack.ClearFaults()
		}
		return nil
	})
	return r.cluster.Rack.Inject(a.fault())
}

func (a *outage) String() string {
	return fmt.Sprintf("the rack's API answers %d for %s", a.fault().Status, a.For)
}

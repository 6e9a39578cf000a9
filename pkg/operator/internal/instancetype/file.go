package instancetype

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// maxEntries bounds the work of each scheduling pass.
const maxEntries = 5000

// anyCase is how the KWOK provider reads keys.
var anyCase = json.MatchCaseInsensitiveNames(true)

// fileEntry is an instance type in the format of Karpenter's KWOK provider.
type fileEntry struct {
	Name             string              `json:"name"`
	Offerings        []fileOffering      `json:"offerings"`
	Architecture     string              `json:"architecture"`
	OperatingSystems []corev1.OSName     `json:"operatingSystems"`
	Resources        corev1.ResourceList `json:"resources"`
}

type fileOffering struct {
	Price               *float64
	Available           *bool
	ReservationCapacity int
	Requirements        []corev1.NodeSelectorRequirement
}

// parseFile reports every entry that it refuses.
func parseFile(data []byte) ([]Entry, error) {
	var items []jsontext.Value
	// A repeated key is refused later, with the name of its entry.
	err := json.Unmarshal(data, &items, jsontext.AllowDuplicateNames(true))
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		line := 1 + bytes.Count(data[:min(int(syntax.ByteOffset), len(data))], []byte("\n"))
		return nil, fmt.Errorf("line %d: not valid JSON: %w", line, syntax.Err)
	}
	if err != nil {
		return nil, errors.New("the file must hold one JSON array of instance types")
	}
	if len(items) > maxEntries {
		return nil, fmt.Errorf("%d instance types are more than the limit of %d", len(items), maxEntries)
	}
	var entries []Entry
	var refusals []error
	seen := map[Shape]bool{}
	for i, item := range items {
		entry, err := parseEntry(item)
		if err == nil && seen[entry.Shape] {
			err = errors.New("it is listed twice")
		}
		if err != nil {
			var named struct{ Name string }
			_ = json.Unmarshal(item, &named, anyCase, jsontext.AllowDuplicateNames(true)) // The position is enough for an entry with no readable name.
			refusals = append(refusals, fmt.Errorf("instance type %q (entry %d): %w", named.Name, i+1, err))
			continue
		}
		seen[entry.Shape] = true
		entries = append(entries, entry)
	}
	return entries, errors.Join(refusals...)
}

func parseEntry(item jsontext.Value) (Entry, error) {
	var e fileEntry
	if err := json.Unmarshal(item, &e, anyCase, json.RejectUnknownMembers(true)); err != nil {
		return Entry{}, err
	}
	shape, nameErr := ParseShape(e.Name)
	if err := errors.Join(e.checkPlatform(), e.checkResources(), e.checkOfferings(), nameErr); err != nil {
		return Entry{}, err
	}
	if given := (Shape{CPUs: e.Resources.Cpu().Value(), MemoryGiB: e.Resources.Memory().Value() / oxide.GiB}); given != shape {
		return Entry{}, fmt.Errorf("its resources are those of %s", given.Name())
	}
	entry := Entry{Shape: shape, Price: shape.Price(), Launchable: len(e.Offerings) == 0}
	for _, offering := range e.Offerings {
		if offering.Price != nil {
			entry.Price = *offering.Price
		}
		entry.Launchable = entry.Launchable || offering.Available == nil || *offering.Available
	}
	return entry, nil
}

func (e fileEntry) checkPlatform() error {
	if e.Architecture != "" && e.Architecture != karpv1.ArchitectureAmd64 {
		return fmt.Errorf("the architecture is %q, and Oxide runs only amd64", e.Architecture)
	}
	for _, system := range e.OperatingSystems {
		if system != corev1.Linux {
			return fmt.Errorf("the operating system is %q, and only linux nodes can be bootstrapped", system)
		}
	}
	return nil
}

func (e fileEntry) checkResources() error {
	cpu, memory := e.Resources.Cpu(), e.Resources.Memory()
	switch {
	case cpu.Sign() <= 0 || memory.Sign() <= 0:
		return errors.New("resources must give cpu and memory")
	case cpu.CmpInt64(oxide.MaxCPUs) > 0 || memory.CmpInt64(oxide.MaxMemoryGiB*oxide.GiB) > 0:
		return fmt.Errorf("an Oxide instance has at most %d vCPUs and %d GiB", oxide.MaxCPUs, oxide.MaxMemoryGiB)
	case cpu.MilliValue()%1000 != 0:
		return fmt.Errorf("cpu is %s, and Oxide has only whole vCPUs", cpu)
	case !memory.Equal(*resource.NewQuantity(memory.Value()/oxide.GiB*oxide.GiB, resource.BinarySI)):
		return fmt.Errorf("memory is %s, and Oxide has only whole GiB", memory)
	}
	for _, name := range slices.Sorted(maps.Keys(e.Resources)) {
		switch name {
		case corev1.ResourceCPU, corev1.ResourceMemory:
		case corev1.ResourcePods, corev1.ResourceEphemeralStorage: // The NodeClass decides these.
		default:
			return fmt.Errorf("an Oxide instance has no resource %s", name)
		}
	}
	return nil
}

func (e fileEntry) checkOfferings() error {
	var price *float64
	for _, offering := range e.Offerings {
		for _, requirement := range offering.Requirements {
			if err := checkRequirement(requirement); err != nil {
				return err
			}
		}
		switch {
		case offering.ReservationCapacity != 0:
			return errors.New("it has a ReservationCapacity; set reservedCapacity in the NodeClass instead")
		case offering.Price == nil:
		case *offering.Price <= 0:
			return errors.New("its price must be above zero; leave it out to get the usual one")
		case price != nil && *price != *offering.Price:
			return errors.New("its offerings differ in price, and a rack is one zone")
		default:
			price = offering.Price
		}
	}
	return nil
}

func checkRequirement(r corev1.NodeSelectorRequirement) error {
	switch r.Key {
	case corev1.LabelTopologyZone: // The rack's zone takes its place.
		return nil
	case karpv1.CapacityTypeLabelKey:
		if r.Operator != corev1.NodeSelectorOpIn || !slices.Equal(r.Values, []string{karpv1.CapacityTypeOnDemand}) {
			return fmt.Errorf("an offering's capacity type is %s %v, and Oxide has only on-demand", r.Operator, r.Values)
		}
		return nil
	}
	return fmt.Errorf("an offering requires the label %s, which an Oxide instance does not have", r.Key)
}

package convert

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// translation is what a requirement comes to on the rack. The zero value leaves it as it is.
type translation struct {
	why string
	// nearest takes its place. With none, it has no equivalent.
	nearest []requirement
	// lacking means that it asks for hardware or a system that no node here has.
	lacking bool
	// unreadable means that it has an equivalent, which could not be worked out.
	unreadable bool
}

func becomes(why string, nearest ...requirement) translation {
	return translation{why: why, nearest: nearest}
}

func unreadable(r requirement, use string) translation {
	return translation{why: "The values of " + r.key + " are variables or unknown names. Write the requirement with " + use + ".", unreadable: true}
}

const noAccelerators = "The rack has no GPUs or other accelerators."

// awsLocation matches a region or a zone.
var awsLocation = regexp.MustCompile(`^[a-z]{2}(-gov|-iso[a-z]?)?-(north|south|east|west|central)[a-z]*-[0-9]`)

// translate converts one requirement. Zones and the capacity type reserved exist here too, so they are taken for AWS's
// only if they look it, or if forAWS is set.
func translate(r requirement, forAWS bool) translation {
	if normal, found := karpv1.NormalizedLabels[r.key]; found {
		r.key = normal
	}
	switch r.key {
	case corev1.LabelInstanceTypeStable:
		return translateTypes(r)
	case karpv1.CapacityTypeLabelKey:
		return translateCapacityType(r, forAWS)
	case corev1.LabelArchStable:
		return require(r, karpv1.ArchitectureAmd64, "Every sled is amd64, so images must be built for that.")
	case corev1.LabelOSStable:
		return require(r, string(corev1.Linux), "Nodes run only Linux.")
	case corev1.LabelWindowsBuild:
		return translation{why: "Nodes run only Linux.", lacking: !r.excludes()}
	case corev1.LabelTopologyZone, corev1.LabelTopologyRegion:
		if forAWS && len(r.values) > 0 || slices.ContainsFunc(r.values, awsLocation.MatchString) {
			return translation{why: "The rack is one region and one zone."}
		}
	}
	if isAWSName(r.key) {
		return translateAWSLabel(r)
	}
	return translation{}
}

func translateAWSLabel(r requirement) translation {
	_, name, _ := strings.Cut(r.key, "/")
	switch {
	case len(r.values) == 0 && r.operator != exists && !r.excludes():
		return translation{why: "The requirement on " + r.key + " has no list of values.", unreadable: true}
	case name == "instance-cpu":
		return translateCPUs(r)
	case name == "instance-memory":
		return translateMemory(r)
	case name == "instance-category" || name == "instance-family":
		return translateFamilies(r)
	case name == "instance-size":
		return translateSizes(r)
	case name == "instance-generation" || name == "instance-cpu-manufacturer":
		return translation{why: "No equivalent: every sled has an AMD EPYC. To choose its generation, use " + v1alpha1.LabelCPUPlatform + "."}
	case name == "instance-local-nvme":
		return translation{why: "No equivalent: any shape can have a Local data disk, which the NodeClass declares."}
	case strings.HasPrefix(name, "instance-gpu") || strings.HasPrefix(name, "instance-accelerator") || name == "accelerator":
		return translation{why: noAccelerators, lacking: !r.excludes()}
	case name == "nodegroup" || name == "nodegroup-name":
		return translation{why: "There are no node groups. To choose a NodePool, use " + karpv1.NodePoolLabelKey + "."}
	}
	return translation{why: "No equivalent: no node here has this label."}
}

func require(r requirement, only, why string) translation {
	if r.allows(only) {
		return translation{}
	}
	return translation{why: why, nearest: []requirement{{r.key, in, []string{only}}}, lacking: true}
}

func translateCapacityType(r requirement, forAWS bool) translation {
	onDemand := requirement{r.key, in, []string{karpv1.CapacityTypeOnDemand}}
	asksFor := func(capacityType string) bool {
		return r.isKnown() && r.allows(capacityType) && (r.operator == in || !r.allows(karpv1.CapacityTypeOnDemand))
	}
	switch {
	case forAWS && asksFor(karpv1.CapacityTypeReserved):
		return becomes("The rack has no spot capacity, and no reservations of AWS's kind.", onDemand)
	case asksFor(karpv1.CapacityTypeSpot):
		return becomes("The rack has no spot capacity.", onDemand)
	}
	return translation{}
}

func translateCPUs(r requirement) translation {
	ours := requirement{v1alpha1.LabelInstanceCPU, r.operator, r.values}
	numbers, ok := parseCounts(r.values)
	if !ok && !slices.ContainsFunc(r.values, hasVariable) {
		return unreadable(r, ours.key)
	}
	if ok && r.operator == in {
		for i, n := range numbers {
			numbers[i] = stepUp(cpuSteps, n)
		}
		if ours = withNumbers(ours.key, in, numbers...); !slices.Equal(ours.values, r.values) {
			return becomes("The nearest numbers of vCPUs that shapes have.", ours)
		}
	}
	return becomes("The same under our label.", ours)
}

func translateMemory(r requirement) translation {
	const why, mibPerGiB = "Memory is in GiB here, not MiB.", 1024
	numbers, ok := parseCounts(r.values)
	if !ok {
		return unreadable(r, v1alpha1.LabelInstanceMemory+", in GiB")
	}
	for i, mib := range numbers {
		switch r.operator {
		case in:
			numbers[i] = stepUp(memorySteps, divideUp(mib, mibPerGiB))
		case gt, lte:
			numbers[i] = mib / mibPerGiB
		default:
			numbers[i] = divideUp(mib, mibPerGiB)
		}
	}
	return becomes(why, withNumbers(v1alpha1.LabelInstanceMemory, r.operator, numbers...))
}

func parseCounts(texts []string) ([]int64, bool) {
	numbers := make([]int64, len(texts))
	for i, text := range texts {
		var ok bool
		if numbers[i], ok = parseCount(text); !ok {
			return nil, false
		}
	}
	return numbers, true
}

func translateFamilies(r requirement) translation {
	const why = "Shapes have no family. What is left of one is its GiB for each vCPU."
	var ratios []int64
	accelerated := true
	for _, value := range r.values {
		c, known := categoryOf(value)
		switch {
		// To rule out m5, or the burstable t, is not to rule out their proportions.
		case r.operator == notIn && !slices.Contains([]string{"c", "m", "r", "x"}, value):
		case !known || hasVariable(value):
			return unreadable(r, v1alpha1.LabelInstanceMemoryPerCPU)
		default:
			accelerated = accelerated && c.accelerated
			for _, ratio := range c.ratios {
				ratios = append(ratios, min(ratio, maxGiBPerCPU))
			}
		}
	}
	if len(ratios) == 0 {
		return translation{why: "No equivalent: shapes have no family."}
	}
	t := becomes(why, withNumbers(v1alpha1.LabelInstanceMemoryPerCPU, r.operator, ratios...))
	if accelerated {
		t.why, t.lacking = noAccelerators, true
	}
	return t
}

func translateSizes(r requirement) translation {
	var cpus, memory []int64
	for _, size := range r.values {
		small, isSmall := burstable[size]
		n, known := cpusOf(size)
		switch {
		case isSmall && r.operator == in:
			cpus = append(cpus, 1, small.cpus)
		case size == "medium":
			cpus = append(cpus, 1)
		case isSmall:
			memory = append(memory, small.memory)
		case !known:
			return unreadable(r, v1alpha1.LabelInstanceCPU)
		case r.operator == in:
			cpus = append(cpus, stepUp(cpuSteps, n))
		case !strings.HasPrefix(size, "metal"):
			cpus = append(cpus, n)
		}
	}
	if len(cpus)+len(memory) == 0 {
		return translation{why: "No equivalent: every shape is a virtual machine."}
	}
	t := becomes("Sizes are given as numbers here.")
	if len(cpus) > 0 {
		t.nearest = append(t.nearest, withNumbers(v1alpha1.LabelInstanceCPU, r.operator, cpus...))
	}
	if len(memory) > 0 {
		t.nearest = append(t.nearest, withNumbers(v1alpha1.LabelInstanceMemory, r.operator, memory...))
	}
	return t
}

func translateTypes(r requirement) translation {
	if !slices.ContainsFunc(r.values, func(value string) bool { return !shapeName.MatchString(value) }) {
		return translation{}
	}
	if r.operator != in {
		return translation{why: "No equivalent: to rule out these types is not to rule out their shapes."}
	}
	ours := requirement{key: r.key, operator: in}
	accelerated := true
	for _, value := range r.values {
		s, known := parseShape(value)
		if !known {
			if s, known = shapeOf(value); !known {
				return unreadable(r, "shapes such as 4-16")
			}
		}
		c, _ := categoryOf(value)
		if accelerated = accelerated && c.accelerated; !slices.Contains(ours.values, s.String()) {
			ours.values = append(ours.values, s.String())
		}
	}
	if accelerated {
		return translation{why: noAccelerators, nearest: []requirement{ours}, lacking: true}
	}
	return becomes("The nearest shapes, as <vCPU>-<GiB>.", ours)
}

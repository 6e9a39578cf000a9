package convert

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// shape is an instance's vCPUs and GiB.
type shape struct{ cpus, memory int64 }

// The provider's built-in catalogue, and its default --max-instance-size.
var (
	cpuSteps    = []int64{1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 254}
	memorySteps = []int64{1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 256, 320, 384, 448, 512, 640, 768, 1024, 1280, 1536}
	largest     = shape{64, 512}
)

const maxGiBPerCPU = 16

// offeredShapes are those that a provider with its defaults launches.
func offeredShapes() []shape {
	var shapes []shape
	for _, cpus := range cpuSteps {
		for _, memory := range memorySteps {
			if cpus <= memory && memory <= cpus*maxGiBPerCPU && cpus <= largest.cpus && memory <= largest.memory {
				shapes = append(shapes, shape{cpus, memory})
			}
		}
	}
	return shapes
}

func (s shape) String() string { return oxide.InstanceType(s.cpus, s.memory) }

var shapeName = regexp.MustCompile(`^([1-9][0-9]{0,3})-([1-9][0-9]{0,4})$`)

func parseShape(name string) (shape, bool) {
	match := shapeName.FindStringSubmatch(name)
	if match == nil {
		return shape{}, false
	}
	cpus, _ := parseCount(match[1])
	memory, _ := parseCount(match[2])
	return shape{cpus, memory}, true
}

// label returns "" for a label that does not follow from the shape.
func (s shape) label(key string) string {
	switch key {
	case corev1.LabelInstanceTypeStable:
		return s.String()
	case v1alpha1.LabelInstanceCPU:
		return itoa(s.cpus)
	case v1alpha1.LabelInstanceMemory:
		return itoa(s.memory)
	case v1alpha1.LabelInstanceMemoryPerCPU:
		return itoa(s.memory / s.cpus)
	}
	return ""
}

// roundUp returns the smallest shape of the catalogue that holds s.
func (s shape) roundUp() shape {
	cpus := stepUp(cpuSteps, max(s.cpus, divideUp(stepUp(memorySteps, s.memory), maxGiBPerCPU)))
	return shape{cpus, stepUp(memorySteps, max(s.memory, cpus))}
}

func stepUp(steps []int64, n int64) int64 {
	i, _ := slices.BinarySearch(steps, n)
	return steps[min(i, len(steps)-1)]
}

func divideUp(n, by int64) int64 { return (n + by - 1) / by }

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

func parseCount(text string) (int64, bool) {
	n, err := strconv.ParseInt(text, 10, 32)
	return n, err == nil && n >= 0
}

// category is what the first letters of an AWS instance family stand for.
type category struct {
	// ratios are its GiB for each vCPU, with the most usual last.
	ratios      []int64
	accelerated bool
}

var categories = map[string]category{
	"a": {ratios: []int64{2}}, "c": {ratios: []int64{2}}, "m": {ratios: []int64{4}}, "r": {ratios: []int64{8}},
	"t": {ratios: []int64{1, 2, 4}}, "x": {ratios: []int64{16}}, "u": {ratios: []int64{16}}, "z": {ratios: []int64{8}},
	"d": {ratios: []int64{4, 8}}, "h": {ratios: []int64{4}}, "hpc": {ratios: []int64{4}},
	"i": {ratios: []int64{8}}, "im": {ratios: []int64{4}}, "is": {ratios: []int64{6}},
	"g": {[]int64{4}, true}, "gr": {[]int64{8}, true}, "p": {[]int64{8}, true}, "dl": {[]int64{8}, true}, "f": {[]int64{8}, true},
	"inf": {[]int64{4}, true}, "trn": {[]int64{4}, true}, "vt": {[]int64{2}, true},
}

// familyRatios are the families that differ from the rest of their category.
var familyRatios = map[string]int64{"d3en": 4, "g5g": 2, "g6e": 8, "g7e": 8, "inf1": 2, "hpc6id": 16, "x1e": 32, "x2iedn": 32, "x2iezn": 32, "x8aedz": 32}

// categoryOf takes a category such as m, or a family such as m7i-flex.
func categoryOf(family string) (category, bool) {
	letters := family[:strings.IndexAny(family+"-", "0123456789-")]
	c, known := categories[letters]
	if ratio, differs := familyRatios[family]; differs {
		c.ratios = []int64{ratio}
	}
	return c, known
}

// burstable are the sizes below large, as the t families have them.
var burstable = map[string]shape{"nano": {2, 1}, "micro": {2, 1}, "small": {2, 2}, "medium": {2, 4}}

var multipleSize = regexp.MustCompile(`^(?:([0-9]{1,3})xlarge|metal-([0-9]{1,3})xl)$`)

// cpusOf returns the vCPUs of a size from large up. Plain metal varies with the family, and 96 is its most usual.
func cpusOf(size string) (int64, bool) {
	if match := multipleSize.FindStringSubmatch(size); match != nil {
		n, _ := parseCount(match[1] + match[2])
		return 4 * n, n > 0
	}
	cpus, known := map[string]int64{"large": 2, "xlarge": 4, "metal": 96}[size]
	return cpus, known
}

// shapeOf returns the shape for an instance type such as m5.large, going by how AWS names them.
func shapeOf(instanceType string) (shape, bool) {
	family, size, _ := strings.Cut(instanceType, ".")
	c, known := categoryOf(family)
	if !known {
		return shape{}, false
	}
	small, isSmall := burstable[size]
	cpus, known := cpusOf(size)
	switch {
	case isSmall && family[0] == 't':
		return small.roundUp(), true
	case isSmall:
		cpus = 1
	case !known:
		return shape{}, false
	}
	return shape{cpus, cpus * c.ratios[len(c.ratios)-1]}.roundUp(), true
}

package scaffold

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// The rack does not record what is in an image, so its name, OS and version are all there is to go by.
var (
	familyPatterns = map[v1alpha1.BootstrapFamily]*regexp.Regexp{
		v1alpha1.FamilyKubeadm: regexp.MustCompile(`(?i)k8s|kube`),
		v1alpha1.FamilyRKE2:    regexp.MustCompile(`(?i)rke2`),
		v1alpha1.FamilyK3s:     regexp.MustCompile(`(?i)k3s`),
		v1alpha1.FamilyTalos:   regexp.MustCompile(`(?i)talos`),
	}
	kubernetesVersion = regexp.MustCompile(`(?:^|[^0-9])1[.-]([2-9][0-9])(?:$|[^0-9])`)
)

// chooseImage never falls back on an image that says nothing of Kubernetes: the provider installs nothing,
// and existing nodes may have been given their programs after they booted.
func (f Facts) chooseImage(chosen string, family v1alpha1.BootstrapFamily) (oxide.Image, string, error) {
	var names []string
	for _, image := range f.Images {
		names = append(names, image.Name)
	}
	switch {
	case len(names) == 0:
		return oxide.Image{}, "", errors.New("neither the project nor the silo has an image: upload one that has your distribution installed")
	case chosen != "":
		for _, image := range f.Images {
			if matched, _ := path.Match(chosen, image.Name); matched || strings.EqualFold(chosen, image.ID) {
				return image, "the newest that --image matches", nil
			}
		}
		return oxide.Image{}, "", fmt.Errorf("no image matches %q: there are %s", chosen, output.Some(names))
	case family == "":
		return oxide.Image{}, "", nil
	}
	candidates := slices.DeleteFunc(slices.Clone(f.Images), func(image oxide.Image) bool { return !isFor(image, family) })
	for _, n := range f.workersFirst() {
		disk, _ := f.Inventory.BootDisk(n.Instance)
		if i := slices.IndexFunc(candidates, func(image oxide.Image) bool { return image.ID == disk.ImageID }); i >= 0 && f.fitsVersion(candidates[i]) {
			return candidates[i], "Node " + n.Node.Name + " boots from it", nil
		}
	}
	if i := slices.IndexFunc(candidates, f.fitsVersion); i >= 0 {
		return candidates[i], fmt.Sprintf("the newest whose name suggests %s", family), nil
	}
	return oxide.Image{}, "", fmt.Errorf("cannot tell which image has %s installed at the cluster's version: pass --image with one of %s", family, output.Some(names))
}

func describe(image oxide.Image) string { return image.Name + " " + image.OS + " " + image.Version }

func isFor(image oxide.Image, family v1alpha1.BootstrapFamily) bool {
	for other, pattern := range familyPatterns {
		// "k8s" may be part of any distribution's image name.
		if other != family && other != v1alpha1.FamilyKubeadm && pattern.MatchString(describe(image)) {
			return false
		}
	}
	return familyPatterns[family].MatchString(describe(image))
}

// fitsVersion is false for an image that names a minor version of Kubernetes which no Node runs.
func (f Facts) fitsVersion(image oxide.Image) bool {
	named := kubernetesVersion.FindStringSubmatch(describe(image))
	known := false
	for _, node := range f.Nodes {
		if running, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil && named != nil {
			if fmt.Sprint(running.Minor()) == named[1] {
				return true
			}
			known = true
		}
	}
	return !known
}

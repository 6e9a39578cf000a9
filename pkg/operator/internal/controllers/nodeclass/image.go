package nodeclass

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// resolveImage passes to joining whether nodes join from the newest image, if any image is selected.
func resolveImage(ctx context.Context, l *lookups, nodeClass *v1alpha1.OxideNodeClass, joining func(error)) error {
	spec, status := &nodeClass.Spec, &nodeClass.Status
	forgetFailuresOfOlderSpecs(nodeClass)
	all, err := searchedImages(ctx, l, spec.ImageSelectorTerms)
	if err != nil {
		return err
	}
	status.Image = nil
	selected := selectImages(all, spec.ImageSelectorTerms)
	if len(selected) == 0 {
		return problemf("ImageNotFound", "No image matches imageSelectorTerms. Upload one or change the terms. Images searched: %s.", choices(all))
	}
	image, found := usableImage(status, selected, l.clock.Now())
	trouble := joinTrouble(status, selected[0], image, l.clock.Now())
	joining(trouble)
	if !found {
		return problemf("ImageBackOff", "%v", trouble)
	}
	if spec.BootDisk.Size.Value() < image.Size {
		return problemf("BootDiskTooSmall", "Image %s does not fit the boot disk. Raise bootDisk.size to at least %dGi.", image.Name, wholeGiB(image.Size))
	}
	status.Image = &v1alpha1.ResolvedImage{
		ID: image.ID, Name: image.Name, Scope: scopeOf(image), OS: image.OS, Version: image.Version,
		Fallback: image.ID != selected[0].ID,
	}
	return nil
}

// searchedImages lists only the scopes that some term looks in.
func searchedImages(ctx context.Context, l *lookups, terms []v1alpha1.ImageSelectorTerm) ([]oxide.Image, error) {
	var all []oxide.Image
	for _, scope := range []v1alpha1.ImageScope{v1alpha1.ImageScopeProject, v1alpha1.ImageScopeSilo} {
		if !slices.ContainsFunc(terms, func(t v1alpha1.ImageSelectorTerm) bool { return allows(t.Scope, scope) }) {
			continue
		}
		images, err := l.listImages(ctx, oxide.ImageScope(scope))
		if err != nil {
			return nil, fmt.Errorf("listing the %s's images: %w", scope, err)
		}
		all = append(all, images...)
	}
	return all, nil
}

// selectImages returns the images that match a term, newest first.
func selectImages(all []oxide.Image, terms []v1alpha1.ImageSelectorTerm) []oxide.Image {
	var selected []oxide.Image
	for _, image := range all {
		if slices.ContainsFunc(terms, func(t v1alpha1.ImageSelectorTerm) bool {
			return allows(t.ID, image.ID) && matches(t.Name, image.Name) && allows(t.OS, image.OS) &&
				allows(t.Version, image.Version) && allows(t.Scope, scopeOf(image))
		}) {
			selected = append(selected, image)
		}
	}
	slices.SortFunc(selected, func(a, b oxide.Image) int {
		return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(b.Name, a.Name), cmp.Compare(b.ID, a.ID))
	})
	return selected
}

func allows[T ~string](want, have T) bool { return want == "" || want == have }

func scopeOf(image oxide.Image) v1alpha1.ImageScope {
	if image.ProjectID == "" {
		return v1alpha1.ImageScopeSilo
	}
	return v1alpha1.ImageScopeProject
}

func wholeGiB(bytes int64) int64 { return (bytes + oxide.GiB - 1) / oxide.GiB }

// usableImage is the newest image or, while that is backed off, the newest that is known to work.
func usableImage(status *v1alpha1.OxideNodeClassStatus, selected []oxide.Image, now time.Time) (oxide.Image, bool) {
	for i, image := range selected {
		record := status.ImageRecord(image.ID)
		if !isBackedOff(record, now) && (i == 0 || (record != nil && record.Joined)) {
			return image, true
		}
	}
	return oxide.Image{}, false
}

func isBackedOff(record *v1alpha1.ImageRecord, now time.Time) bool {
	return record.IsDistrusted() && record.Failures.BackOffUntil != nil && now.Before(record.Failures.BackOffUntil.Time)
}

// forgetFailuresOfOlderSpecs gives every image a new chance after an edit, which may be the fix.
func forgetFailuresOfOlderSpecs(nodeClass *v1alpha1.OxideNodeClass) {
	for i, record := range nodeClass.Status.ImageRecords {
		if record.Failures != nil && record.Failures.Generation != nodeClass.Generation {
			nodeClass.Status.ImageRecords[i].Failures = nil
		}
	}
}

func joinTrouble(status *v1alpha1.OxideNodeClassStatus, newest, used oxide.Image, now time.Time) error {
	record := status.ImageRecord(newest.ID)
	if !record.IsDistrusted() {
		return nil
	}
	state := "The next launch tries it again"
	if isBackedOff(record, now) {
		state = "It is not used until " + record.Failures.BackOffUntil.UTC().Format(time.RFC3339)
		if used.ID != "" {
			state += ", and new nodes boot from " + used.Name
		}
	}
	return problemf("JoinsFailed", "Nodes do not join from image %s. %s. No node drifts until one has joined from it. "+
		"The JoinFailed Events of the NodeClaims %s have their serial consoles. A newer image, or any edit of the spec, is tried at once.",
		newest.Name, state, strings.Join(record.Failures.NodeClaims, ", "))
}

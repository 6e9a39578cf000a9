package nodeclass

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// matches treats an empty pattern as "any". The CRD admits no malformed pattern.
func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name)
	return matched || pattern == ""
}

// choices names what there is, for a message about what there is not.
func choices[T named](objects []T) string {
	names := make([]string, len(objects))
	for i, object := range objects {
		names[i] = object.Metadata().Name
	}
	return sample(names)
}

func sample(names []string) string {
	const most = 10
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

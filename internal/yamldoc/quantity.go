package yamldoc

import (
	"errors"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"
)

// ErrHugeQuantity is a quantity that Kubernetes' library would take hours to round or compare.
var ErrHugeQuantity = errors.New("a quantity has a limit of 128 characters, and its exponent one of 999")

var hugeExponent = regexp.MustCompile(`^[+-]?[0-9.]*[eE][+-]?0*[1-9][0-9]{3}`)

// ParseQuantity reads a quantity such as 40Gi.
func ParseQuantity(text string) (resource.Quantity, error) {
	if len(text) > 128 || hugeExponent.MatchString(text) {
		return resource.Quantity{}, ErrHugeQuantity
	}
	return resource.ParseQuantity(text)
}

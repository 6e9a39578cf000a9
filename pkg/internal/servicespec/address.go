package servicespec

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// AddressType is a kind of address that the rack can move between instances.
type AddressType string

const (
	// AnyType keeps the kind of address that a Service has.
	AnyType AddressType = ""
	// FloatingIPType is translated to its holder's private IP.
	FloatingIPType AddressType = "FloatingIP"
	// RoutedType is an external subnet of one address, which reaches its holder as it is.
	RoutedType AddressType = "Routed"
)

func (t AddressType) String() string { return string(t) }

// Type implements pflag.Value.
func (AddressType) Type() string { return "type" }

// Set reads a type's name, in any case.
func (t *AddressType) Set(text string) error {
	for _, known := range []AddressType{FloatingIPType, RoutedType} {
		if strings.EqualFold(text, string(known)) {
			*t = known
			return nil
		}
	}
	return fmt.Errorf("%q is not FloatingIP or Routed", text)
}

// addressType also goes by the annotations that name a pool, as each kind of address has pools of its own.
func (p *parser) addressType() (t AddressType) {
	p.read(Type, t.Set)
	origin := Type
	needs := func(key Annotation, needed AddressType, advice string) {
		if t == AnyType {
			t, origin = needed, key
		} else if t != needed && origin == Type {
			p.failf("annotation %s does not go with %s: %s: %s", key, Type, t, advice)
		}
	}
	if p.value(SubnetPool) != "" {
		needs(SubnetPool, RoutedType, "use "+string(FloatingIPPool))
	}
	if p.value(FloatingIPPool) != "" {
		needs(FloatingIPPool, FloatingIPType, "use "+string(SubnetPool))
	}
	if internal, _ := parseBool(p.value(Internal)); internal {
		needs(Internal, FloatingIPType, "name an internal pool in "+string(SubnetPool)+" instead")
	}
	return t
}

func (p *parser) sharedKey() (key string) {
	p.read(SharedAddress, func(text string) error {
		if len(validation.IsValidLabelValue(text)) > 0 {
			return fmt.Errorf("%q is not a key: use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end", text)
		}
		key = text
		return nil
	})
	return key
}

// MaxCount is the most addresses of one IP family for a Service: one for each sled of a full rack.
const MaxCount = 32

func (p *parser) count(requests []Request) (count int) {
	p.read(AddressCount, func(text string) error {
		number, err := strconv.Atoi(text)
		if err != nil || number < 1 || number > MaxCount {
			return fmt.Errorf("%q is not a number from 1 to %d", text, MaxCount)
		}
		if i := slices.IndexFunc(requests, Request.IsExact); i >= 0 && number > 1 {
			return errors.New(requests[i].Origin + " names a single address: keep one of the two")
		}
		count = number
		return nil
	})
	return count
}

// IsExact reports whether only one address can meet a request.
func (r Request) IsExact() bool { return r.IP.IsValid() || r.Name != "" }

package capacity

import (
	"errors"
	"strconv"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Percent is a share of the quota. It is a flag.Value.
type Percent int64

func (p Percent) String() string { return strconv.FormatInt(int64(p), 10) + "%" }

// Set takes whole numbers only, so that 0.1 cannot be meant as a tenth and read as a thousandth.
func (p *Percent) Set(text string) error {
	value, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimSpace(text), "%"), 10, 64)
	if err != nil || value < 0 || value > 99 {
		return errors.New("must be a whole percentage from 0% to 99%")
	}
	*p = Percent(value)
	return nil
}

// of rounds up, and divides first because a quota meant as "no limit" may be close to the largest integer.
func (p Percent) of(quota oxide.Resources) oxide.Resources {
	share := func(amount int64) int64 { return amount/100*int64(p) + (amount%100*int64(p)+99)/100 }
	return oxide.Resources{CPUs: share(quota.CPUs), Memory: share(quota.Memory), Storage: share(quota.Storage)}
}

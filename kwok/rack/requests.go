package rack

import (
	"slices"
	"strings"
)

// RequestCount is how often one kind of request was served.
type RequestCount struct {
	// Operation is the operation ID in Oxide's spec, such as instance_create.
	Operation string `json:"operation"`
	UserAgent string `json:"userAgent"`
	Write     bool   `json:"write"`
	// Status is 0 if no reply was sent.
	Status int `json:"status"`
	// Result is ok, quota, no-sled, fault, dropped, or else the reply's error_code or "error".
	Result string `json:"result"`
	Count  int    `json:"count"`
}

// Requests is a tally that can be narrowed and then summed, as in Requests().Of("instance_start").Total().
type Requests []RequestCount

// Total sums the tally.
func (all Requests) Total() int {
	total := 0
	for _, kind := range all {
		total += kind.Count
	}
	return total
}

// Of keeps the given operations.
func (all Requests) Of(operations ...string) Requests {
	return keep(all, func(c RequestCount) bool { return slices.Contains(operations, c.Operation) })
}

// Writes keeps all but GET requests.
func (all Requests) Writes() Requests {
	return keep(all, func(c RequestCount) bool { return c.Write })
}

// From keeps requests whose User-Agent begins with prefix.
func (all Requests) From(prefix string) Requests {
	return keep(all, func(c RequestCount) bool { return strings.HasPrefix(c.UserAgent, prefix) })
}

// WithResult keeps one [RequestCount.Result].
func (all Requests) WithResult(result string) Requests {
	return keep(all, func(c RequestCount) bool { return c.Result == result })
}

package rack

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/yamlfile"
)

// control is a request under /sim/. Its body is YAML or JSON.
type control struct {
	*Rack
	param string
	body  []byte
}

// controls maps "METHOD path" to what it does. A nil result is 204.
var controls = map[string]func(control) (any, error){
	"GET state":       func(c control) (any, error) { return c.State(), nil },
	"GET leftovers":   func(c control) (any, error) { return append([]string{}, c.Leftovers()...), nil },
	"GET requests":    func(c control) (any, error) { return c.Requests(), nil },
	"DELETE requests": noResult(func(c control) error { c.ResetRequests(); return nil }),

	"POST faults":   withBody((*Rack).Inject),
	"POST stuck":    withBody((*Rack).Stick),
	"DELETE faults": noResult(func(c control) error { c.ClearFaults(); return nil }),

	"PUT quota":                noResult(func(c control) error { return amend(c, c.State().Quota, c.SetQuota) }),
	"PUT other-usage":          noResult(func(c control) error { return amend(c, c.State().OtherUsage, c.SetOtherUsage) }),
	"PUT other-switch-entries": noResult(func(c control) error { return amend(c, c.State().Switch.Others, c.SetOtherSwitchEntries) }),
	"POST images":              control.addImage,

	"POST tokens":           control.addToken,
	"DELETE tokens/*":       byName((*Rack).RevokeToken),
	"DELETE project-access": noResult(func(c control) error { c.SetProjectAccess(false); return nil }),
	"PUT project-access":    noResult(func(c control) error { c.SetProjectAccess(true); return nil }),

	"POST sleds/*/reboot":  byIndex((*Rack).RebootSled),
	"POST sleds/*/silence": byIndex((*Rack).SilenceSled),
	"POST sleds/*/lose":    byIndex((*Rack).LoseSled),
	"POST sleds/*/restore": byIndex((*Rack).RestoreSled),
	"POST sleds/*/expunge": byIndex((*Rack).ExpungeSled),
	"POST update":          withBody(func(r *Rack, update Update) error { return discardResult(r.UpdateSleds)(update) }),

	"POST instances/*/power-off": byName((*Rack).PowerOff),
	"POST instances/*/fail":      byName((*Rack).FailInstance),
	"POST instances/*/hang":      byName((*Rack).HangGuest),
	"POST instances/*/resume":    byName((*Rack).ResumeGuest),
	"DELETE instances/*":         byName((*Rack).RemoveInstance),
}

func serveControl(r *Rack, req *http.Request, path string, body []byte) reply {
	// Controls need no token, so they are closed to web pages, which can reach loopback but must say so.
	if req.Header.Get("Origin") != "" {
		return errorReply(statusError(http.StatusForbidden))
	}
	for pattern, do := range controls {
		param, ok := route{path: pattern}.match(req.Method + " " + path)
		if !ok {
			continue
		}
		switch result, err := do(control{r, param, body}); {
		case err != nil:
			return errorReply(err)
		case result == nil:
			return reply{status: http.StatusNoContent}
		default:
			return reply{status: http.StatusOK, body: result}
		}
	}
	known := strings.Join(slices.Sorted(maps.Keys(controls)), ", ")
	return errorReply(newError(http.StatusNotFound, "", "no such control; under /sim/ there are: %s", known))
}

func (c control) decode(out any) error {
	if len(c.body) > maxBodySize {
		return errors.New("the body is larger than 1 MiB")
	}
	return yamlfile.Decode("body", bytes.NewReader(c.body), out)
}

// amend changes only the amounts that the body names.
func amend[T any](c control, amount T, set func(T)) error {
	if err := c.decode(&amount); err != nil {
		return err
	}
	set(amount)
	return nil
}

func (c control) addImage() (any, error) {
	var spec Image
	if err := c.decode(&spec); err != nil {
		return nil, err
	}
	return c.AddImage(spec)
}

func (c control) addToken() (any, error) {
	body := struct {
		Roles Roles         `yaml:"roles"`
		TTL   time.Duration `yaml:"ttl"`
	}{Roles: c.Config().Roles}
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	if err := body.Roles.check(); err != nil {
		return nil, err
	}
	var expires time.Time
	if body.TTL > 0 {
		expires = c.clock.Now().Add(body.TTL)
	}
	return struct {
		Token string `json:"token"`
	}{c.AddToken(body.Roles, expires)}, nil
}

func noResult(do func(control) error) func(control) (any, error) {
	return func(c control) (any, error) { return nil, do(c) }
}

func withBody[T any](do func(*Rack, T) error) func(control) (any, error) {
	return noResult(func(c control) error {
		var body T
		if err := c.decode(&body); err != nil {
			return err
		}
		return do(c.Rack, body)
	})
}

func byName(do func(*Rack, string) error) func(control) (any, error) {
	return noResult(func(c control) error { return do(c.Rack, c.param) })
}

func byIndex(do func(*Rack, int) error) func(control) (any, error) {
	return noResult(func(c control) error {
		index, err := strconv.Atoi(c.param)
		if err != nil {
			return fmt.Errorf("%q is not the index of a sled", c.param)
		}
		return do(c.Rack, index)
	})
}

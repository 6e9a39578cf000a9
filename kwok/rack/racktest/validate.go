package racktest

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"
	"github.com/google/uuid"
)

// goPatterns restates the spec's patterns that look ahead or behind, which Go's regexp cannot do. A pattern is
// found by its beginning. What is lost, that a name is not a UUID, is checked by [matcher].
var goPatterns = map[string]string{
	`^(?![0-9a-fA-F]{8}-`: `^[a-z]([a-zA-Z0-9-]*[a-zA-Z0-9]+)?$`,
	`^([a-zA-Z0-9]+[a-zA-Z0-9\-]*(?<!-))`: `^[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?` +
		`(\.[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?)*$`,
}

type matcher struct {
	*regexp.Regexp
	refusesUUID bool
}

func (m matcher) MatchString(s string) bool {
	return m.Regexp.MatchString(s) && (!m.refusesUUID || uuid.Validate(s) != nil)
}

var matchers sync.Map

func compilePattern(pattern string) (openapi3.RegexMatcher, error) {
	if known, ok := matchers.Load(pattern); ok {
		return known.(matcher), nil
	}
	restated := pattern
	for beginning, replacement := range goPatterns {
		if strings.HasPrefix(pattern, beginning) {
			restated = replacement
		}
	}
	compiled, err := regexp.Compile(restated)
	if err != nil {
		return nil, err
	}
	m := matcher{compiled, strings.HasPrefix(pattern, "^(?!")}
	matchers.Store(pattern, m)
	return m, nil
}

var loadSpec = sync.OnceValues(func() (routers.Router, error) {
	path := os.Getenv("OXIDE_OPENAPI")
	if path == "" {
		return nil, nil
	}
	spec, err := openapi3.NewLoader().LoadFromFile(path)
	if err != nil {
		return nil, err
	}
	// A name-or-ID is "one of" the two, which holds only if the UUID format is really checked.
	openapi3.DefineStringFormatValidator("uuid", openapi3.NewCallbackValidator(uuid.Validate))
	openapi3.DefineIPv4Format()
	openapi3.DefineIPv6Format()
	return legacy.NewRouter(spec, openapi3.SetRegexCompiler(compilePattern),
		openapi3.DisableSchemaDefaultsValidation(), openapi3.DisableExamplesValidation())
})

type validator struct {
	t      testing.TB
	router routers.Router
	next   http.RoundTripper
}

func (v validator) RoundTrip(req *http.Request) (*http.Response, error) {
	if strings.HasPrefix(req.URL.Path, "/sim/") {
		return v.next.RoundTrip(req)
	}
	req = req.Clone(req.Context())
	route, params, err := v.router.FindRoute(req)
	if err != nil {
		v.t.Errorf("%s %s is not in Oxide's spec: %v", req.Method, req.URL.Path, err)
		return v.next.RoundTrip(req)
	}
	options := &openapi3filter.Options{IncludeResponseStatus: true, SkipSettingDefaults: true, RegexCompiler: compilePattern}
	request := &openapi3filter.RequestValidationInput{Request: req, PathParams: params, Route: route, Options: options}
	if err := openapi3filter.ValidateRequest(req.Context(), request); err != nil {
		v.t.Errorf("the request %s breaks Oxide's spec: %v", route.Operation.OperationID, err)
	}
	resp, err := v.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(resp.Body)
	if err = cmp.Or(err, resp.Body.Close()); err != nil {
		return nil, err
	}
	reply := &openapi3filter.ResponseValidationInput{RequestValidationInput: request, Status: resp.StatusCode, Header: resp.Header, Options: options}
	if err := openapi3filter.ValidateResponse(req.Context(), reply.SetBodyBytes(body)); err != nil {
		v.t.Errorf("the reply to %s breaks Oxide's spec: %v", route.Operation.OperationID, err)
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

package rack

import (
	"cmp"
	"fmt"
	"net/http"
)

// apiError is an error reply. Its texts are those of a real rack, because clients tell causes apart by them.
type apiError struct {
	RequestID string `json:"request_id"`
	Code      string `json:"error_code,omitempty"`
	Message   string `json:"message"`
	status    int
	result    string
}

func (e *apiError) Error() string { return e.Message }

func newError(status int, code, format string, args ...any) *apiError {
	return &apiError{status: status, Code: code, Message: fmt.Sprintf(format, args...), result: cmp.Or(code, "error")}
}

// malformed is a refusal by the HTTP framework, which has no error code.
func malformed(format string, args ...any) error {
	return newError(http.StatusBadRequest, "", format, args...)
}

func badBody(format string, args ...any) error {
	return malformed("unable to parse JSON body: "+format, args...)
}

func invalid(format string, args ...any) error {
	return newError(http.StatusBadRequest, "InvalidRequest", format, args...)
}

func badValue(field, format string, args ...any) error {
	return newError(http.StatusBadRequest, "InvalidValue", "unsupported value for %q: %s", field, fmt.Sprintf(format, args...))
}

func conflict(format string, args ...any) error {
	return newError(http.StatusConflict, "Conflict", format, args...)
}

func notFound(kind, nameOrID string) error {
	by := "name"
	if isID(nameOrID) {
		by = "id"
	}
	return newError(http.StatusNotFound, "ObjectNotFound", "not found: %s with %s %q", kind, by, nameOrID)
}

func noCapacity(result, text string) error {
	err := newError(http.StatusInsufficientStorage, "InsufficientCapacity", "Insufficient capacity: %s", text)
	err.result = cmp.Or(result, err.result)
	return err
}

func overQuota(title, resource, remedy string) error {
	return noCapacity("quota", fmt.Sprintf("%s Limit Exceeded: Not enough %s to complete request. Either %s to free up "+
		"resources or contact the rack operator to request a capacity increase.", title, resource, remedy))
}

// statusError is the rack's usual reply for a status.
func statusError(status int) *apiError {
	codes := map[int]string{
		http.StatusBadRequest:          "InvalidRequest",
		http.StatusUnauthorized:        "Unauthorized",
		http.StatusForbidden:           "Forbidden",
		http.StatusConflict:            "Conflict",
		http.StatusGone:                "Gone",
		http.StatusInternalServerError: "Internal",
		http.StatusBadGateway:          "Internal",
		http.StatusServiceUnavailable:  "ServiceNotAvailable",
		http.StatusGatewayTimeout:      "Internal",
		http.StatusInsufficientStorage: "InsufficientCapacity",
	}
	message := http.StatusText(status)
	if status == http.StatusUnauthorized {
		message = "credentials missing or invalid"
	}
	return newError(status, codes[status], "%s", message)
}

func unavailable() error { return statusError(http.StatusServiceUnavailable) }

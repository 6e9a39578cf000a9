package oxide

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Class is what an error means to a caller. Its values are the "result" label of the request metric.
type Class string

const (
	// Gone: the object that the call addressed does not exist, and the project is readable.
	Gone Class = "gone"
	// Missing: something else that the call named, such as an image or a subnet, does not exist or may not be read.
	Missing Class = "missing"
	// Exists: a name is taken. On an instance's creation it may be a disk's.
	Exists Class = "exists"
	// Quota: the silo's vCPU, memory or storage quota is used up.
	Quota Class = "quota"
	// NoSled: no sled fits the shape, the CPU platform, the local disks or a hard anti-affinity group.
	NoSled Class = "no_sled"
	// NoStorage: the rack's drives are full, whatever the quota says.
	NoStorage Class = "no_storage"
	// PoolEmpty: an IP pool has no address left, or a subnet pool no subnet of the size.
	PoolEmpty Class = "pool_empty"
	// SubnetFull: a subnet has no address left.
	SubnetFull Class = "subnet_full"
	// GroupFull: an anti-affinity group has all the members it may have.
	GroupFull Class = "group_full"
	// RetryLater: the rack is down or busy. A write may have taken effect all the same.
	RetryLater Class = "retry_later"
	// NoAccess: the token is not accepted, lacks a role, or cannot see the project.
	NoAccess Class = "no_access"
	// Refused: any other refusal, mostly of an action that the object's state forbids.
	Refused Class = "refused"
)

var errNotTheAPI = errors.New("the reply is not the Oxide API's")

// Error is a failed call.
type Error struct {
	Operation string
	Class     Class
	// Status is the HTTP status, or zero when no usable reply came.
	Status    int
	Code      string
	Message   string
	RequestID string
	cause     error
}

func (e *Error) Error() string {
	switch {
	case e.Status == 0:
		return fmt.Sprintf("%s: %v", e.Operation, e.cause)
	case e.cause != nil:
		return fmt.Sprintf("%s: status %d: %v", e.Operation, e.Status, e.cause)
	}
	// The request ID is left out so that repeats of one fault read the same in status and Events.
	return fmt.Sprintf("%s: status %d: %s", e.Operation, e.Status, e.Message)
}

func (e *Error) Unwrap() error { return e.cause }

// Unanswered is the error for a call that is still under way, and that its caller will not wait for.
func Unanswered(operation string) error {
	return &Error{Operation: operation, Class: RetryLater, cause: errors.New("the rack has not answered yet")}
}

func newError(r request, status int, data []byte) *Error {
	var body struct {
		Code      string `json:"error_code"`
		Message   string `json:"message"`
		RequestID string `json:"request_id"`
	}
	e := &Error{Operation: r.operation, Status: status}
	// A proxy's page is not quoted: it may echo the request's headers.
	if json.Unmarshal(data, &body) != nil || body.Message == "" {
		e.cause = errNotTheAPI
	}
	e.Code, e.Message, e.RequestID = body.Code, body.Message, body.RequestID
	e.Class = e.classify(r.subject)
	return e
}

func (e *Error) classify(subject string) Class {
	switch {
	case e.Status == http.StatusUnauthorized, e.Status == http.StatusForbidden:
		return NoAccess
	case e.Status == http.StatusNotFound && e.Code == "ObjectNotFound":
		return classifyNotFound(e.Message, e.Operation, subject)
	case e.Code == "ObjectAlreadyExists":
		return Exists
	case e.Status == http.StatusInsufficientStorage:
		return classifyShortage(e.Message)
	case isPassing(e.Status):
		return RetryLater
	case strings.HasPrefix(e.Message, "Could not allocate a /"):
		return PoolEmpty
	case strings.Contains(e.Message, "addresses for interface in subnet"):
		return SubnetFull
	case strings.Contains(e.Message, "group already has maximum allowed members"):
		return GroupFull
	}
	return Refused
}

func classifyNotFound(message, operation, subject string) Class {
	switch {
	case operation == projectViewOperation, strings.HasPrefix(message, "not found: project with "):
		return NoAccess
	case subject != "" && strings.HasPrefix(message, "not found: "+subject+" with "):
		return Gone
	}
	return Missing
}

// classifyShortage reads the text because all shortages share one code. The texts are no contract,
// so an unknown one counts as NoSled, which backs off from a shape and tries it again later.
func classifyShortage(message string) Class {
	switch {
	case strings.Contains(message, "Limit Exceeded"):
		return Quota
	case strings.Contains(message, "Not enough storage"):
		return NoStorage
	case strings.Contains(message, "No external IP addresses"):
		return PoolEmpty
	}
	return NoSled
}

func isPassing(status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusRequestTimeout ||
		(status >= http.StatusInternalServerError && status != http.StatusInsufficientStorage)
}

// ClassOf returns the class of a client's error, and "" for nil or any other error.
func ClassOf(err error) Class {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Class
	}
	return ""
}

// IsGone is the only proof that an instance, disk, floating IP, external subnet or group no longer exists.
func IsGone(err error) bool { return ClassOf(err) == Gone }

// IsMissing reports whether the call's subject, or anything else it named, was not found.
func IsMissing(err error) bool { return ClassOf(err) == Missing || IsGone(err) }

// IsExists reports whether a name was taken.
func IsExists(err error) bool { return ClassOf(err) == Exists }

// IsRetryLater reports whether the rack was down or busy. A write may have taken effect all the same.
func IsRetryLater(err error) bool { return ClassOf(err) == RetryLater }

// IsNoAccess reports whether the token or its roles are at fault.
func IsNoAccess(err error) bool { return ClassOf(err) == NoAccess }

// IsSledUnreachable reports whether a stop or a reboot failed because the instance's sled does not answer.
func IsSledUnreachable(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == "Internal" && (e.Status == http.StatusBadGateway || e.Status == http.StatusGatewayTimeout)
}

// IgnoreGone turns Gone into success, for deletions.
func IgnoreGone(err error) error {
	if IsGone(err) {
		return nil
	}
	return err
}

package oxide

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/util/sets"
)

// pageSize is the most that the API grants. It is a constant of its framework (page_max_nitems in dropshot).
const pageSize = 10000

// shortPageIsLast has the lists that we poll. Every page that has items names a next one, so a list ends with an empty
// page. But each of these is one SQL query whose every row is returned (nexus/db-queries/src/db/datastore in omicron),
// so a page with fewer items than were asked for has them all.
var shortPageIsLast = sets.New("instance_list", "disk_list", "floating_ip_list", "external_subnet_list", "anti_affinity_group_list",
	"image_list", "vpc_list", "vpc_subnet_list", "vpc_subnet_list_network_interfaces", "instance_network_interface_list")

// request is one call. Its body is any value that marshals to the operation's JSON.
type request struct {
	operation string
	// method is GET when empty.
	method string
	path   string
	query  url.Values
	body   any
	// subject is the type of object, as the API's errors name it, whose absence means Gone.
	subject string
	// timeout is the client's when zero.
	timeout time.Duration
}

// noContent is the reply of an operation that returns nothing.
type noContent struct{}

// call sends r and decodes the reply.
func call[T any](ctx context.Context, c *Client, r request) (T, error) {
	var reply T
	started := time.Now()
	data, err := c.exchange(ctx, r)
	if _, empty := any(reply).(noContent); err == nil && !empty {
		if decodeErr := json.Unmarshal(data, &reply); decodeErr != nil {
			err = &Error{Operation: r.operation, Class: RetryLater, cause: fmt.Errorf("%w: %w", errNotTheAPI, decodeErr)}
		}
	}
	c.metrics.observe(r.operation, err, time.Since(started))
	return reply, c.confirmAbsence(ctx, r, err)
}

// confirmAbsence guards against lost access, which the rack reports just like a deletion.
func (c *Client) confirmAbsence(ctx context.Context, r request, err error) error {
	if !IsMissing(err) {
		return err
	}
	project, projectErr := c.ProjectView(ctx)
	if projectErr != nil {
		return fmt.Errorf("%s: checking that the project is readable: %w", r.operation, projectErr)
	}
	if known := c.identity.Load(); known != nil && known.Project.ID != project.ID {
		return &Error{Operation: r.operation, Class: NoAccess, cause: fmt.Errorf(
			"OXIDE_PROJECT %q now names another project than at start-up; restore the token, or restart if that is meant", c.config.Project)}
	}
	return err
}

func (c *Client) exchange(ctx context.Context, r request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(r.timeout, c.config.Timeout))
	defer cancel()
	req, err := c.httpRequest(ctx, r)
	if err != nil {
		return nil, err
	}
	client := c.writes
	if req.Method == http.MethodGet {
		client = c.reads
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, &Error{Operation: r.operation, Class: RetryLater, cause: err}
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, &Error{Operation: r.operation, Class: RetryLater, cause: err}
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, newError(r, resp.StatusCode, data)
	}
	return data, nil
}

func (c *Client) httpRequest(ctx context.Context, r request) (*http.Request, error) {
	token, err := c.config.token()
	if err != nil {
		return nil, &Error{Operation: r.operation, Class: NoAccess, cause: err}
	}
	var body io.Reader
	if r.body != nil {
		data, err := json.Marshal(r.body)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", r.operation, err)
		}
		body = bytes.NewReader(data)
	}
	req, err := http.NewRequestWithContext(ctx, cmp.Or(r.method, http.MethodGet), c.Host()+r.path, body)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.operation, err)
	}
	req.URL.RawQuery = r.query.Encode()
	req.Header.Set("Authorization", "Bearer "+string(token))
	req.Header.Set("Api-Version", APIVersion)
	req.Header.Set("User-Agent", c.userAgent)
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	return req, nil
}

type page[T any] struct {
	Items    []T    `json:"items"`
	NextPage string `json:"next_page"`
}

// list reads every page, or returns nothing. It pages by ID: names repeat (NICs) and change (floating IPs).
func list[T any](ctx context.Context, c *Client, r request) ([]T, error) {
	query := url.Values{"limit": {strconv.Itoa(pageSize)}, "sort_by": {"id_ascending"}}
	maps.Copy(query, r.query)
	r.query = query
	var all []T
	for {
		current, err := call[page[T]](ctx, c, r)
		if err != nil {
			return nil, err
		}
		// A proxy's "{}" must not read as an empty project.
		if current.Items == nil {
			return nil, &Error{Operation: r.operation, Class: RetryLater, cause: errNotTheAPI}
		}
		all = append(all, current.Items...)
		if current.NextPage == "" || len(current.Items) < pageSize && shortPageIsLast.Has(r.operation) {
			return all, nil
		}
		if current.NextPage == query.Get("page_token") {
			return nil, &Error{Operation: r.operation, Class: RetryLater, cause: errors.New("the rack repeated a page")}
		}
		query.Set("page_token", current.NextPage)
	}
}

func (c *Client) inProject() url.Values { return url.Values{"project": {c.config.Project}} }

// scope follows the API's rule: a name needs its project, and an ID forbids it.
func (c *Client) scope(nameOrID string) url.Values {
	if IsID(nameOrID) {
		return url.Values{}
	}
	return c.inProject()
}

// under selects the children of a parent that is given by name or ID.
func (c *Client) under(parentKind, nameOrID string) url.Values {
	query := c.scope(nameOrID)
	query.Set(parentKind, nameOrID)
	return query
}

// IsID reports whether the API would take a name-or-ID value as an ID.
func IsID(nameOrID string) bool { return uuid.Validate(nameOrID) == nil }

// collection is a type of object that lives in a project.
type collection struct{ path, subject string }

// on addresses one object of a collection, or with a suffix something below it.
func (c *Client) on(kind collection, nameOrID, operation, method, suffix string) request {
	return request{
		operation: operation,
		method:    method,
		path:      kind.path + "/" + url.PathEscape(nameOrID) + suffix,
		query:     c.scope(nameOrID),
		subject:   kind.subject,
	}
}

func (c *Client) all(kind collection, operation string) request {
	return request{operation: operation, path: kind.path, query: c.inProject()}
}

func (c *Client) delete(ctx context.Context, kind collection, nameOrID, operation string) error {
	_, err := call[noContent](ctx, c, c.on(kind, nameOrID, operation, http.MethodDelete, ""))
	return err
}

// sledTimeout is how long the rack waits for a sled that drops packets (nexus/networking/src/sled_client.rs in omicron).
const sledTimeout = time.Minute

// toSled gives a call that the rack passes on to a sled the time to learn that the sled does not answer.
func (r request) toSled(c *Client) request {
	r.timeout = sledTimeout + c.config.Timeout
	return r
}

func (r request) with(method string, body any) request {
	r.method, r.body = method, body
	return r
}

// orEmpty is needed because the API refuses null for an array, or gives it another meaning.
func orEmpty[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

package rack

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/google/uuid"
)

const maxBodySize = 1 << 20

// reply is the answer to a request. Status 0 means that the connection is closed without one.
type reply struct {
	status int
	body   any
	result string
}

var dropped = reply{result: "dropped"}

// slow is what a handler returns when its work takes time. The reply comes from finish, after the wait.
type slow struct {
	wait   time.Duration
	finish func() any
}

func readBody(req *http.Request) ([]byte, error) {
	if req.Body == nil {
		return nil, req.Context().Err()
	}
	defer req.Body.Close()
	body, err := io.ReadAll(io.LimitReader(req.Body, maxBodySize+1))
	return body, cmp.Or(err, req.Context().Err())
}

func (answer reply) response(req *http.Request) (*http.Response, error) {
	var body bytes.Buffer
	if answer.body != nil {
		if err := json.NewEncoder(&body).Encode(answer.body); err != nil {
			return nil, err
		}
	}
	return &http.Response{
		Status: strconv.Itoa(answer.status) + " " + http.StatusText(answer.status), StatusCode: answer.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Request: req,
		Header: http.Header{"Content-Type": {"application/json"}},
		Body:   io.NopCloser(&body), ContentLength: int64(body.Len()),
	}, nil
}

func serveAPI(r *Rack, req *http.Request, body []byte) reply {
	c := &call{nexus: r.nexus, rack: r, header: req.Header.Clone(), path: req.URL.Path, query: req.URL.Query(), body: body}
	c.route, c.param = findRoute(req.Method, req.URL.Path)
	unlock := r.lock()
	fault, hook := r.nexus.faults.take(c.operation, req.UserAgent()), r.nexus.faults.hook
	unlock()

	wait := r.Config().Latency.API + fault.Delay
	if wait == 0 {
		return c.serve(req.Context(), fault, hook)
	}
	// The work outlives a client that gives up, as it does on a real rack.
	done := make(chan reply, 1)
	go func() {
		r.clock.Sleep(wait)
		done <- c.serve(req.Context(), fault, hook)
	}()
	select {
	case answer := <-done:
		return answer
	case <-req.Context().Done():
		return dropped
	}
}

// call is one API request. Its handler runs with the rack locked.
type call struct {
	*nexus
	route
	rack   *Rack
	header http.Header
	path   string
	param  string
	query  url.Values
	body   []byte
	user   *user
}

func (c *call) serve(ctx context.Context, fault Fault, hook func(Call) error) reply {
	boundary := Call{Operation: c.operation, Method: c.method, Path: c.path, UserAgent: c.header.Get("User-Agent")}
	answer := dropped
	if hook == nil || hook(boundary) == nil {
		answer = c.workWith(ctx, fault)
		boundary.Done, boundary.Status = true, answer.status
		if hook != nil && hook(boundary) != nil {
			answer = dropped
		}
	}
	defer c.rack.lock()()
	c.rack.requests[RequestCount{
		Operation: c.operation, UserAgent: boundary.UserAgent, Write: c.method != http.MethodGet,
		Status: answer.status, Result: answer.result,
	}]++
	return answer
}

func (c *call) workWith(ctx context.Context, fault Fault) reply {
	switch {
	case !fault.failsRequest():
		return c.work(ctx)
	case fault.Late > 0:
		unlock := c.rack.lock()
		c.timers.schedule(fault.Late, func() { _, _ = c.handle() }) // Nobody is listening by then.
		unlock()
	case fault.LoseReply:
		c.work(ctx)
	}
	if fault.Status == 0 || fault.Drop {
		return dropped
	}
	err := statusError(fault.Status)
	err.Code, err.Message, err.result = cmp.Or(fault.Code, err.Code), cmp.Or(fault.Message, err.Message), "fault"
	return errorReply(err)
}

func (c *call) work(ctx context.Context) reply {
	body, err := c.locked(c.handle)
	if pending, ok := body.(slow); ok {
		c.rack.clock.Sleep(pending.wait)
		body, err = c.locked(func() (any, error) { return pending.finish(), nil })
	}
	if held, ok := errors.AsType[*unanswered](err); ok {
		if body, err = held.await(ctx, c.rack); body == nil && err == nil {
			return dropped
		}
	}
	if err != nil {
		return errorReply(err)
	}
	return reply{c.status, body, "ok"}
}

func (c *call) locked(do func() (any, error)) (any, error) {
	defer c.rack.lock()()
	return do()
}

func (c *call) handle() (any, error) {
	var err error
	if err = c.checkVersion(c.header.Get("Api-Version")); err != nil {
		return nil, err
	}
	if len(c.body) > maxBodySize {
		return nil, malformed("request body exceeded maximum size of %d bytes", maxBodySize)
	}
	if c.param != "" && !isID(c.param) && checkName(c.param) != nil {
		return nil, malformed("bad parameter in URL path: data did not match any variant of untagged enum NameOrId")
	}
	if c.query, err = effectiveQuery(c.query); err != nil {
		return nil, err
	}
	if c.user = c.authenticate(c.header.Get("Authorization")); c.user == nil && c.needsToken() {
		return nil, statusError(http.StatusUnauthorized)
	}
	return c.handler(c)
}

func errorReply(err error) reply {
	refusal, ok := errors.AsType[*apiError](err)
	if !ok {
		refusal = newError(http.StatusBadRequest, "", "%v", err)
	}
	refusal.RequestID = uuid.NewString()
	return reply{refusal.status, refusal, refusal.result}
}

package rack

import (
	"encoding/base64"
	"maps"
	"net/url"
)

const (
	defaultPageSize = 100
	maxPageSize     = 10000
	// lastSeenKey is where a page token keeps its position, beside the first request's selectors.
	lastSeenKey = "last_seen"
)

type page[V any] struct {
	Items    []V     `json:"items"`
	NextPage *string `json:"next_page"`
}

// effectiveQuery returns the selectors that apply: those in the page token if there is one, but never its limit.
func effectiveQuery(query url.Values) (url.Values, error) {
	if !query.Has("page_token") {
		query.Del(lastSeenKey)
		return query, nil
	}
	text, err := base64.URLEncoding.DecodeString(query.Get("page_token"))
	saved, _ := url.ParseQuery(string(text)) // What does not parse has no position, and is refused below.
	if err != nil || !saved.Has(lastSeenKey) {
		return nil, malformed("unable to parse query string: failed to parse pagination token")
	}
	if query.Has("limit") {
		saved.Set("limit", query.Get("limit"))
	}
	return saved, nil
}

// list returns one page of the objects that wanted accepts. As on a real rack, every page that has items
// has a next page, and paging by name skips the rest of those that share the last name.
func list[T object, V any](c *call, t *table[T], wanted func(T) bool, view func(T) V) (any, error) {
	limit, err := c.number("limit", defaultPageSize)
	if err != nil || limit == 0 {
		return nil, malformed("unable to parse query string: invalid value for limit, expected a nonzero u32")
	}
	items, next, step, err := scanStart(t, c.query)
	if err != nil {
		return nil, err
	}
	result := page[V]{Items: []V{}}
	var last *identity
	for ; next >= 0 && next < len(items) && len(result.Items) < min(limit, maxPageSize); next += step {
		if wanted(items[next]) {
			result.Items = append(result.Items, view(items[next]))
			last = items[next].ident()
		}
	}
	if last != nil {
		result.NextPage = pageToken(c.query, last)
	}
	return result, nil
}

// listByID is list for the operations that have no other order.
func listByID[T object, V any](c *call, items []T, view func(T) V) (any, error) {
	if order := c.query.Get("sort_by"); order != "" && order != "id_ascending" {
		return nil, malformed("unable to parse query string: unknown variant `%s`", order)
	}
	c.query.Set("sort_by", "id_ascending")
	return list(c, tableOf(items), everything, view)
}

func scanStart[T object](t *table[T], query url.Values) (items []T, first, step int, err error) {
	lastSeen := query.Get(lastSeenKey)
	justAfter := lastSeen + "\x00"
	switch order := query.Get("sort_by"); order {
	case "", "name_ascending":
		return t.byName, t.nameIndex(justAfter, ""), 1, nil
	case "id_ascending":
		return t.byID, t.idIndex(justAfter), 1, nil
	case "name_descending":
		if lastSeen == "" {
			return t.byName, len(t.byName) - 1, -1, nil
		}
		return t.byName, t.nameIndex(lastSeen, "") - 1, -1, nil
	default:
		return nil, 0, 0, malformed("unable to parse query string: unknown variant `%s`", order)
	}
}

func pageToken(query url.Values, last *identity) *string {
	saved := maps.Clone(query)
	saved.Del("limit")
	saved.Set(lastSeenKey, last.Name)
	if query.Get("sort_by") == "id_ascending" {
		saved.Set(lastSeenKey, last.ID)
	}
	return new(base64.URLEncoding.EncodeToString([]byte(saved.Encode())))
}

func everything[T any](T) bool { return true }

func childOf[T object](parent string) func(T) bool {
	return func(item T) bool { return item.ident().parent == parent }
}

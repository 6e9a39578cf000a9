package rack

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

func (nx *nexus) checkVersion(header string) error {
	if header == "" || header == nx.config.APIVersion {
		return nil
	}
	asked, err := version.ParseSemantic(header)
	if err != nil || strings.HasPrefix(header, "v") {
		return malformed("bad value for header \"api-version\": %s", header)
	}
	if asked.GreaterThan(version.MustParseSemantic(nx.config.APIVersion)) {
		return malformed("server does not support this API version: %s", header)
	}
	return nil
}

// visible finds an object that the caller may use for this operation. What the caller may not read is not found.
func visible[T object](c *call, t *table[T], parent, nameOrID string) (T, error) {
	item, err := t.find(parent, nameOrID)
	if err != nil {
		return item, err
	}
	switch role := c.roleIn(item.ident().project); {
	case role == "":
		return item, notFound(t.kind, nameOrID)
	case !role.includes(c.need):
		return item, statusError(http.StatusForbidden)
	}
	return item, nil
}

// queryProject resolves the project parameter of a list or a create.
func (c *call) queryProject() (*project, error) {
	if !c.query.Has("project") {
		return nil, malformed("unable to parse query string: missing field `project`")
	}
	return visible(c, &c.projects, "", c.query.Get("project"))
}

// inProject applies the rule for addressing: a name needs the project parameter, and an ID forbids it.
func inProject[T object](c *call, t *table[T], noun, nameOrID string) (T, error) {
	var none T
	switch hasProject := c.query.Has("project"); {
	case isID(nameOrID) && hasProject && noun == "vpc":
		return none, invalid("when providing vpc as an ID, project should not be specified")
	case isID(nameOrID) && hasProject:
		return none, invalid("when providing %s as an ID project should not be specified", noun)
	case isID(nameOrID):
		return visible(c, t, "", nameOrID)
	case !hasProject && noun == externalSubnetNoun:
		return none, invalid("external subnet should either be a UUID or project should be specified")
	case !hasProject:
		return none, invalid("%s should either be UUID or project should be specified", noun)
	}
	p, err := c.queryProject()
	if err != nil {
		return none, err
	}
	return visible(c, t, p.ID, nameOrID)
}

// target resolves the object in the path, and notes a write to one that the API did not make.
func target[T object](c *call, t *table[T], noun string) (T, error) {
	item, err := inProject(c, t, noun, c.param)
	if err == nil && c.method != http.MethodGet && !item.ident().viaAPI {
		c.tampered = append(c.tampered, c.operation+" "+item.ident().Name)
	}
	return item, err
}

func viewTarget[T object, V any](c *call, t *table[T], noun string, view func(T) V) (any, error) {
	item, err := target(c, t, noun)
	if err != nil {
		return nil, err
	}
	return view(item), nil
}

// updateTarget changes the name or the description of the object in the path.
func updateTarget[T object](c *call, t *table[T], noun string) (item T, err error) {
	body, err := decode[struct {
		Name        string  `json:"name" is:"nullable name"`
		Description *string `json:"description"`
	}](c)
	if err != nil {
		return item, err
	}
	if item, err = target(c, t, noun); err != nil {
		return item, err
	}
	id := item.ident()
	name, description := cmp.Or(body.Name, id.Name), *cmp.Or(body.Description, &id.Description)
	if err := t.checkFree(id.parent, name); err != nil && name != id.Name {
		return item, err
	}
	if err := checkDescription(description); err != nil {
		return item, err
	}
	t.remove(item)
	id.Name, id.Description, id.TimeModified = name, description, c.timers.now
	t.add(item)
	return item, nil
}

func listInProject[T object, V any](c *call, t *table[T], view func(T) V) (any, error) {
	p, err := c.queryProject()
	if err != nil {
		return nil, err
	}
	return list(c, t, childOf[T](p.ID), view)
}

// origin is who makes an object, and where.
type origin struct {
	project *project
	// user is nil for the rack file and the Add methods.
	user *user
}

// creation resolves the project and the body of a create request.
func creation[T any](c *call) (origin, T, error) {
	body, err := decode[T](c)
	if err != nil {
		return origin{}, body, err
	}
	p, err := c.queryProject()
	return origin{p, c.user}, body, err
}

// claimName returns the identity for a new object of the table, which the caller adds.
func claimName[T object](nx *nexus, t *table[T], from origin, name, description string) (identity, error) {
	if err := checkName(name); err != nil {
		return identity{}, badBody("%v", err)
	}
	if err := checkDescription(description); err != nil {
		return identity{}, err
	}
	id := nx.newIdentity(from.project, name, description)
	id.viaAPI = from.user != nil
	return id, t.checkFree(id.parent, name)
}

// checkDescription fails as the rack's database does, since its API has no such check.
func checkDescription(description string) error {
	if len([]rune(description)) > maxDescriptionLength {
		return statusError(http.StatusInternalServerError)
	}
	return nil
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func (c *call) number(key string, fallback int) (int, error) {
	if !c.query.Has(key) {
		return fallback, nil
	}
	n, err := strconv.ParseUint(c.query.Get(key), 10, 31)
	if err != nil {
		return 0, malformed("unable to parse query string: invalid value for %s", key)
	}
	return int(n), nil
}

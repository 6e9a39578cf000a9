package rack

import (
	"cmp"
	"net/http"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/google/uuid"
)

// identity is what all named objects have in common.
type identity struct {
	ID           string    `json:"id"`
	Name         string    `json:"name"`
	Description  string    `json:"description"`
	TimeCreated  time.Time `json:"time_created"`
	TimeModified time.Time `json:"time_modified"`
	// parent is the ID of the object within which the name is unique.
	parent string
	// project decides who may see the object. It is nil for those of the silo.
	project *project
	// viaAPI is false for objects from the rack file or an Add method.
	viaAPI bool
}

func (i *identity) ident() *identity { return i }

type object interface{ ident() *identity }

// table holds the objects of one kind in both of the orders that a list can ask for.
type table[T object] struct {
	kind         string
	byName, byID []T
}

func tableOf[T object](items []T) *table[T] {
	t := &table[T]{}
	for _, item := range items {
		t.add(item)
	}
	return t
}

func (t *table[T]) nameIndex(name, id string) int {
	return sort.Search(len(t.byName), func(i int) bool {
		other := t.byName[i].ident()
		return cmp.Or(strings.Compare(other.Name, name), strings.Compare(other.ID, id)) >= 0
	})
}

func (t *table[T]) idIndex(id string) int {
	return sort.Search(len(t.byID), func(i int) bool { return t.byID[i].ident().ID >= id })
}

func (t *table[T]) add(item T) {
	id := item.ident()
	t.byName = slices.Insert(t.byName, t.nameIndex(id.Name, id.ID), item)
	t.byID = slices.Insert(t.byID, t.idIndex(id.ID), item)
}

func (t *table[T]) remove(item T) {
	id := item.ident()
	byName, byID := t.nameIndex(id.Name, id.ID), t.idIndex(id.ID)
	t.byName = slices.Delete(t.byName, byName, byName+1)
	t.byID = slices.Delete(t.byID, byID, byID+1)
}

func (t *table[T]) rename(parent, name, newName string) error {
	item, err := t.find(parent, name)
	if err = cmp.Or(err, t.checkFree(parent, newName)); err != nil {
		return err
	}
	t.remove(item)
	item.ident().Name = newName
	t.add(item)
	return nil
}

// find looks a name up within parent, and an ID anywhere.
func (t *table[T]) find(parent, nameOrID string) (T, error) {
	if id, err := uuid.Parse(nameOrID); err == nil {
		if i := t.idIndex(id.String()); i < len(t.byID) && t.byID[i].ident().ID == id.String() {
			return t.byID[i], nil
		}
	}
	for i := t.nameIndex(nameOrID, ""); i < len(t.byName) && t.byName[i].ident().Name == nameOrID; i++ {
		if t.byName[i].ident().parent == parent {
			return t.byName[i], nil
		}
	}
	var none T
	return none, notFound(t.kind, nameOrID)
}

func (t *table[T]) checkFree(parent, name string) error {
	if _, err := t.find(parent, name); err == nil {
		return newError(http.StatusBadRequest, "ObjectAlreadyExists", "already exists: %s %q", t.kind, name)
	}
	return nil
}

func (t *table[T]) madeByAPI() []string {
	var names []string
	for _, item := range t.byName {
		if item.ident().viaAPI {
			names = append(names, t.kind+" "+item.ident().Name)
		}
	}
	return names
}

func isID(nameOrID string) bool { return uuid.Validate(nameOrID) == nil }

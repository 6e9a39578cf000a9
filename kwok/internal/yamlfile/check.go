package yamlfile

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// check finds what the library would let pass or word in Go's terms: unknown keys, a value of the wrong
// shape, and numbers that it would round or read as octal.
func check(node *yaml.Node, typ reflect.Type) []string {
	for typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	switch {
	case isNull(node), typ == reflect.TypeFor[time.Time](), reflect.PointerTo(typ).Implements(reflect.TypeFor[yaml.Unmarshaler]()):
	case typ == reflect.TypeFor[time.Duration]():
		if d, err := time.ParseDuration(node.Value); err != nil || d < 0 || node.ShortTag() != "!!str" {
			return []string{at(node, "%q is not a duration: write one such as 0s, 500ms or 2m", node.Value)}
		}
	case typ.Kind() == reflect.Int:
		if n, err := strconv.Atoi(node.Value); err != nil || n < 0 || strconv.Itoa(n) != node.Value || node.ShortTag() != "!!int" {
			return []string{at(node, "%q is not a count: write a whole number in plain digits, without quotes", node.Value)}
		}
	case typ.Kind() == reflect.Slice:
		return checkList(node, typ.Elem())
	case typ.Kind() == reflect.Struct:
		return checkKeys(node, typ)
	}
	return nil
}

func checkList(node *yaml.Node, item reflect.Type) []string {
	if node.Kind != yaml.SequenceNode {
		return []string{at(node, `expected a list here, with "- " before each item`)}
	}
	var problems []string
	for _, child := range node.Content {
		problems = append(problems, check(child, item)...)
	}
	return problems
}

func checkKeys(node *yaml.Node, typ reflect.Type) []string {
	fields := fieldsByKey(typ)
	known := strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
	if node.Kind != yaml.MappingNode {
		return []string{at(node, `expected "key: value" pairs here; the keys are %s`, known)}
	}
	var problems []string
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		field, ok := fields[key.Value]
		switch {
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			problems = append(problems, checkList(value, typ)...)
		case key.ShortTag() == "!!merge":
			problems = append(problems, check(value, typ)...)
		case ok && isZeroForDefault(value, field):
			problems = append(problems, at(value, "%s cannot be 0: remove the whole item to have none, or the key to have its default", key.Value))
		case ok:
			problems = append(problems, check(value, field.Type)...)
		default:
			problems = append(problems, at(key, "unknown key %q; the keys here are %s", key.Value, known))
		}
	}
	return problems
}

// refuseRepeatedKeys stops at the first. The library would write a message for every pair of them.
func refuseRepeatedKeys(node *yaml.Node) error {
	lines := map[string]int{}
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			if line, repeated := lines[child.Value]; repeated {
				return Errorf(child, "mapping key %q already defined at line %d", child.Value, line)
			}
			lines[child.Value] = child.Line
		}
		if err := refuseRepeatedKeys(child); err != nil {
			return err
		}
	}
	return nil
}

// isZeroForDefault finds a number written as zero in an omitempty field, where it would be taken for "left out".
func isZeroForDefault(node *yaml.Node, field reflect.StructField) bool {
	value := reflect.New(field.Type)
	return strings.HasSuffix(field.Tag.Get("yaml"), ",omitempty") && value.Elem().CanInt() && !isNull(node) &&
		node.Decode(value.Interface()) == nil && value.Elem().IsZero()
}

func fieldsByKey(typ reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for field := range typ.Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); key != "" && key != "-" {
			fields[key] = field
		}
	}
	return fields
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

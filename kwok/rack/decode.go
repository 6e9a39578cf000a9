package rack

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

const (
	maxNameLength        = 63
	maxDescriptionLength = 512
)

var namePattern = regexp.MustCompile(`^[a-z]([a-z0-9-]*[a-z0-9])?$`)

func checkName(name string) error {
	switch {
	case len(name) > maxNameLength:
		return fmt.Errorf("name may contain at most %d characters", maxNameLength)
	case isID(name):
		return errors.New("name cannot be a UUID to avoid ambiguity with IDs")
	case !namePattern.MatchString(name):
		return fmt.Errorf(`name %q must be lower-case letters, digits and "-", begin with a letter and not end with "-"`, name)
	}
	return nil
}

// decode reads a request's body as strictly as a rack does, where encoding/json is lenient. Fields are tagged
// `is:"required name id nullable"` (any of them) and `oneof:"a b"`. Only pointers and nullable fields take null.
func decode[T any](c *call) (T, error) {
	var body T
	var raw any
	if err := json.Unmarshal(c.body, &raw); err != nil {
		return body, badBody("%v", err)
	}
	if err := json.Unmarshal(c.body, &body); err != nil {
		return body, badBody("%v", err)
	}
	if err := checkValue(raw, reflect.TypeFor[T](), ""); err != nil {
		return body, badBody("%v", err)
	}
	return body, nil
}

func checkValue(raw any, typ reflect.Type, tag reflect.StructTag) error {
	if raw == nil && typ.Kind() != reflect.Pointer && !hasWord(tag.Get("is"), "nullable") {
		return errors.New("invalid type: null")
	}
	if typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	switch value := raw.(type) {
	case string:
		return checkString(value, tag)
	case []any:
		for _, item := range value {
			if err := checkValue(item, typ.Elem(), ""); err != nil {
				return err
			}
		}
	case map[string]any:
		if typ.Kind() == reflect.Struct {
			return checkFields(value, typ)
		}
	}
	return nil
}

func checkFields(raw map[string]any, typ reflect.Type) error {
	for i := range typ.NumField() {
		field := typ.Field(i)
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		value, present := raw[key]
		if !present && hasWord(field.Tag.Get("is"), "required") {
			return fmt.Errorf("missing field `%s`", key)
		}
		if !present {
			continue
		}
		if err := checkValue(value, field.Type, field.Tag); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

func checkString(value string, tag reflect.StructTag) error {
	switch variants := tag.Get("oneof"); {
	case variants != "" && !hasWord(variants, value):
		return fmt.Errorf("unknown variant `%s`, expected one of: %s", value, variants)
	case hasWord(tag.Get("is"), "id") && !isID(value):
		return errors.New("UUID parsing failed")
	case hasWord(tag.Get("is"), "name"):
		return checkName(value)
	}
	return nil
}

func hasWord(words, word string) bool { return slices.Contains(strings.Fields(words), word) }

func missingField(key string) error { return badBody("missing field `%s`", key) }

package manifest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/internal/yamldoc"
)

// limits leave room for an export of a large cluster.
var limits = yamldoc.Limits{Bytes: 64 << 20, Entries: 2_000_000, Keys: 10_000, Items: 100_000}

// maxObjectValues is more than fit in an object that the API server takes. Decoding one costs a kilobyte for each.
const maxObjectValues = 500_000

func readFile(reader *yamldoc.Reader, path string) ([]Object, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := reader.Text(path, file)
	if err != nil {
		return nil, err
	}
	documents, err := reader.Parse(path, text)
	if err != nil {
		return nil, err
	}
	var objects []Object
	for _, document := range documents {
		yamldoc.Expand(document)
		source := fmt.Sprintf("%s:%d", path, document.Line)
		if objects, err = appendObjects(objects, document, source); err != nil {
			return nil, fmt.Errorf("%s: %w", source, err)
		}
	}
	return objects, nil
}

// appendObjects decodes a List item by item, which takes far less memory than all at once.
func appendObjects(objects []Object, node *yaml.Node, source string) ([]Object, error) {
	if items := field(node, "items"); items.Kind == yaml.SequenceNode && strings.HasSuffix(field(node, "kind").Value, "List") {
		for i, item := range items.Content {
			var err error
			if objects, err = appendObjects(objects, item, source); err != nil {
				return nil, fmt.Errorf("items[%d]: %w", i, err)
			}
		}
		return objects, nil
	}
	if countValues(node) > maxObjectValues {
		return nil, fmt.Errorf("this object is over the limit of %d keys and values", maxObjectValues)
	}
	fields, err := decode(node)
	if err != nil {
		return nil, err
	}
	object := Object{&unstructured.Unstructured{Object: fields}, source}
	if object.GetAPIVersion() == "" || object.GetKind() == "" {
		return nil, errors.New("not a Kubernetes object: it needs apiVersion and kind")
	}
	if object.applyOrder() >= 0 {
		err = checkQuantities(field(node, "spec"), false)
	}
	return append(objects, object), err
}

// field returns an empty node if there is no such key.
func field(node *yaml.Node, key string) *yaml.Node {
	for i := len(node.Content) - 2; i >= 0 && node.Kind == yaml.MappingNode; i -= 2 {
		if node.Content[i].Value == key {
			return node.Content[i+1]
		}
	}
	return &yaml.Node{}
}

func countValues(node *yaml.Node) int {
	n := 1
	for _, child := range node.Content {
		n += countValues(child)
	}
	return n
}

// decode goes through Kubernetes' own YAML library, so that a value means what it would to kubectl.
func decode(node *yaml.Node) (map[string]any, error) {
	text, err := yaml.Marshal(node)
	if err != nil {
		return nil, err
	}
	if text, err = kubeyaml.YAMLToJSON(text); err != nil {
		return nil, err
	}
	var content any
	err = json.Unmarshal(text, &content)
	fields, _ := content.(map[string]any)
	return fields, err
}

// quantityKeys hold a quantity, or a map of them. Elsewhere, 12e45678 may well be a commit.
var quantityKeys = []string{
	"requests", "limits", "overhead", "hard", "max", "min", "default", "defaultRequest", "maxLimitRequestRatio",
	"capacity", "kubeReserved", "systemReserved", "sizeLimit", "divisor",
}

// checkQuantities refuses those that would hang the run's API server.
func checkQuantities(node *yaml.Node, isQuantity bool) error {
	if isQuantity && node.Kind == yaml.ScalarNode {
		if _, err := yamldoc.ParseQuantity(strings.TrimSpace(node.Value)); errors.Is(err, yamldoc.ErrHugeQuantity) {
			return fmt.Errorf("line %d: %w", node.Line, err)
		}
	}
	for i, child := range node.Content {
		isValue := node.Kind == yaml.MappingNode && i%2 == 1
		if err := checkQuantities(child, isValue && (isQuantity || slices.Contains(quantityKeys, node.Content[i-1].Value))); err != nil {
			return err
		}
	}
	return nil
}

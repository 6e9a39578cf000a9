package nodes

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
)

// WriteStopNote sets a Node's ownership.StoppedByController, or removes it if note is empty.
// Given a resource version, it fails if the Node has changed since.
func WriteStopNote(ctx context.Context, kube kubernetes.Interface, node, resourceVersion, note string) error {
	return annotate(ctx, kube, node, resourceVersion, ownership.StoppedByController, note)
}

// annotate removes the annotation if text is empty.
func annotate(ctx context.Context, kube kubernetes.Interface, node, resourceVersion, key, text string) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion,omitempty"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	value := &text
	if text == "" {
		value = nil
	}
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = resourceVersion, map[string]*string{key: value}
	data, _ := json.Marshal(patch) // Strings always encode.
	if _, err := kube.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, data, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("annotating Node %s: %w", node, err)
	}
	return nil
}

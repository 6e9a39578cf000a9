package corepatch

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// stopTracking clears an object's managed fields. The API server then keeps none until someone uses server-side apply.
// A claim has one writer and a fixed spec, and the tracking is a large part of each of its many writes.
const stopTracking = `{"metadata": {"managedFields": [{}]}}`

// claimWriter makes the patches of NodeClaims fewer and cheaper. In a burst they are most of the API server's work.
//
// Karpenter sends each change to the object and then to its status (pkg/controllers/nodeclaim/lifecycle/controller.go).
// Where only the status has changed, the API server validates the first patch and then ignores it, so we drop it.
// Every other patch also carries stopTracking. docs/performance.md has what each of the two saves.
type claimWriter struct{ client.Client }

func (w claimWriter) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.PatchOption) error {
	if _, isClaim := object.(*karpv1.NodeClaim); !isClaim || patch.Type() != types.MergePatchType {
		return w.Client.Patch(ctx, object, patch, opts...)
	}
	data, err := patch.Data(object)
	if err != nil {
		return err
	}
	if onlyStatus(data) {
		return nil
	}
	if data, err = jsonpatch.MergeMergePatches(data, []byte(stopTracking)); err != nil {
		return err
	}
	return w.Client.Patch(ctx, object, client.RawPatch(types.MergePatchType, data), opts...)
}

// onlyStatus reports a patch that the API server would ignore. Karpenter sends one before most patches of the status.
// A patch with an optimistic lock is never one, because it has metadata.
func onlyStatus(patch []byte) bool {
	var status struct {
		Status jsontext.Value `json:"status"`
	}
	return json.Unmarshal(patch, &status, json.RejectUnknownMembers(true)) == nil && status.Status != nil
}

package providerstatus

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// maxListSize is far above what the largest catalogue comes to, in bytes of JSON.
const maxListSize = 256 << 20

// storedType stands in for Karpenter's InstanceType, whose requirements have no JSON form.
type storedType struct {
	Name         string                         `json:"name"`
	Requirements storedRequirements             `json:"requirements"`
	Capacity     corev1.ResourceList            `json:"capacity"`
	Overhead     karpcloud.InstanceTypeOverhead `json:"overhead"`
	Offerings    []storedOffering               `json:"offerings"`
}

type storedOffering struct {
	Requirements        storedRequirements `json:"requirements"`
	Price               float64            `json:"price"`
	Available           bool               `json:"available"`
	ReservationCapacity int                `json:"reservationCapacity,omitempty"`
	Unavailable         *Reason            `json:"unavailable,omitempty"`
}

type storedRequirements []karpv1.NodeSelectorRequirementWithMinValues

func store(requirements scheduling.Requirements) storedRequirements {
	stored := requirements.NodeSelectorRequirements()
	slices.SortStableFunc(stored, func(a, b karpv1.NodeSelectorRequirementWithMinValues) int { return cmp.Compare(a.Key, b.Key) })
	return stored
}

func encodeList(pool NodePool) ([]byte, error) {
	var data bytes.Buffer
	compressor := gzip.NewWriter(&data)
	encoder := json.NewEncoder(compressor)
	for _, it := range pool.InstanceTypes {
		stored := storedType{Name: it.Name, Requirements: store(it.Requirements), Capacity: it.Capacity}
		if it.Overhead != nil {
			stored.Overhead = *it.Overhead
		}
		for i, o := range it.Offerings {
			stored.Offerings = append(stored.Offerings, storedOffering{store(o.Requirements), o.Price, o.Available, o.ReservationCapacity, pool.reason(it.Name, i)})
		}
		if err := encoder.Encode(stored); err != nil {
			return nil, err
		}
	}
	err := compressor.Close()
	return data.Bytes(), err
}

func decodeList(data []byte, pool *NodePool) error {
	decompressor, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(io.LimitReader(decompressor, maxListSize))
	pool.InstanceTypes, pool.Unavailable = []*karpcloud.InstanceType{}, map[string][]*Reason{}
	for {
		var stored storedType
		if err := decoder.Decode(&stored); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		it := &karpcloud.InstanceType{
			Name: stored.Name, Requirements: scheduling.NewNodeSelectorRequirementsWithMinValues(stored.Requirements...),
			Capacity: stored.Capacity, Overhead: &stored.Overhead,
		}
		for _, o := range stored.Offerings {
			it.Offerings = append(it.Offerings, &karpcloud.Offering{
				Requirements: scheduling.NewNodeSelectorRequirementsWithMinValues(o.Requirements...),
				Price:        o.Price, Available: o.Available, ReservationCapacity: o.ReservationCapacity,
			})
			pool.Unavailable[it.Name] = append(pool.Unavailable[it.Name], o.Unavailable)
		}
		pool.InstanceTypes = append(pool.InstanceTypes, it)
	}
}

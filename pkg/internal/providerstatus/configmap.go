package providerstatus

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Where the status is stored.
const (
	Namespace = metav1.NamespaceSystem
	Name      = "oxide-provider-status"
)

const (
	indexKey = "status.json"
	// version rises with a change that an older plugin would misread.
	version = 1
	// maxSize stays clear of the 1 MiB that a ConfigMap may hold.
	maxSize = 900 << 10
)

// index is the part that people can read. Each list of instance types is compressed under a key of its own.
type index struct {
	Version int `json:"version"`
	Status
	// Lists holds the key of each NodePool's list. NodePools with equal lists share one.
	Lists map[string]string `json:"instanceTypes"`
}

// Read returns the published status, or nil if there is none.
func Read(ctx context.Context, kube client.Reader) (*Status, error) {
	var configMap corev1.ConfigMap
	if err := kube.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: Name}, &configMap); err != nil {
		return nil, client.IgnoreNotFound(fmt.Errorf("reading ConfigMap %s/%s: %w", Namespace, Name, err))
	}
	status, err := parse(&configMap)
	if err != nil {
		return nil, fmt.Errorf("ConfigMap %s/%s: %w", Namespace, Name, err)
	}
	return status, nil
}

func parse(configMap *corev1.ConfigMap) (*Status, error) {
	var stored index
	if err := json.Unmarshal([]byte(configMap.Data[indexKey]), &stored); err != nil {
		return nil, fmt.Errorf("%s: %w", indexKey, err)
	}
	if stored.Version != version {
		return nil, fmt.Errorf("it has version %d, not %d; use the plugin of the provider's release", stored.Version, version)
	}
	for name, pool := range stored.NodePools {
		key := stored.Lists[name]
		if data, found := configMap.BinaryData[key]; found {
			if err := decodeList(data, &pool); err != nil {
				return nil, fmt.Errorf("%s: %w", key, err)
			}
			stored.NodePools[name] = pool
		}
	}
	return &stored.Status, nil
}

// ConfigMap returns the object that Read reads as this status.
func (s *Status) ConfigMap() (*corev1.ConfigMap, error) { return new(Encoder).ConfigMap(s) }

// Encoder compresses a NodePool's instance types again only when they have changed. The zero value is ready for use.
type Encoder struct {
	last map[string]encodedList
}

type encodedList struct {
	of   NodePool
	key  string
	data []byte
}

// ConfigMap gives the same bytes for the same status. Where not all lists fit, the longest are left out.
func (e *Encoder) ConfigMap(status *Status) (*corev1.ConfigMap, error) {
	lists := map[string]encodedList{}
	stored := index{Version: version, Status: *status, Lists: map[string]string{}}
	for name, pool := range status.NodePools {
		if pool.InstanceTypes == nil {
			continue
		}
		list, found := e.last[name]
		if !found || !list.of.HasOfferingsOf(pool) {
			data, err := encodeList(pool)
			if err != nil {
				return nil, fmt.Errorf("encoding the instance types of NodePool %s: %w", name, err)
			}
			digest := sha256.Sum256(data)
			list = encodedList{of: pool, key: fmt.Sprintf("%x.json.gz", digest[:8]), data: data}
		}
		lists[name], stored.Lists[name] = list, list.key
	}
	e.last = lists
	text, err := json.MarshalIndent(stored, "", " ")
	if err != nil {
		return nil, fmt.Errorf("encoding the provider's status: %w", err)
	}
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: Name},
		Data:       map[string]string{indexKey: string(text)},
		BinaryData: shortest(lists, maxSize-len(text)),
	}, nil
}

func shortest(lists map[string]encodedList, room int) map[string][]byte {
	kept := map[string][]byte{}
	for _, list := range slices.SortedFunc(maps.Values(lists), func(a, b encodedList) int {
		return cmp.Or(cmp.Compare(len(a.data), len(b.data)), cmp.Compare(a.key, b.key))
	}) {
		if kept[list.key] == nil && len(list.data) <= room {
			kept[list.key], room = list.data, room-len(list.data)
		}
	}
	return kept
}

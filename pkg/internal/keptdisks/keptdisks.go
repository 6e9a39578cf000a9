// Package keptdisks records the disks that outlive their node, and that only a person may delete.
//
// A kept disk still carries the mark of a NodeClaim that is gone, so on the rack it looks like a leak, and its
// description cannot be changed. So the record is a ConfigMap, with one key for each disk's ID. It is written before
// the instance is deleted. Whatever deletes disks must read it first, and must stop if it cannot.
package keptdisks

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The ConfigMap that holds the record.
const (
	Namespace = metav1.NamespaceSystem
	Name      = "oxide-kept-disks"
)

// Disk says where a kept disk came from.
type Disk struct {
	Name      string    `json:"name"`
	Node      string    `json:"node"`
	NodeClaim string    `json:"nodeClaim"`
	NodePool  string    `json:"nodePool"`
	Since     time.Time `json:"since"`
}

// Set holds kept disks by ID. It may name some that a person has just deleted.
type Set map[string]Disk

// Has reports whether a disk is kept.
func (s Set) Has(diskID string) bool {
	_, kept := s[diskID]
	return kept
}

// Parse reads the ConfigMap. The key alone keeps a disk, so a person can add one with any value.
func Parse(record *corev1.ConfigMap) Set {
	set := Set{}
	for id, value := range record.Data {
		var disk Disk
		_ = json.Unmarshal([]byte(value), &disk)
		set[id] = disk
	}
	return set
}

// Read returns the kept disks. The reader must not be a cache.
func Read(ctx context.Context, live client.Reader) (Set, error) {
	record, err := read(ctx, live)
	return Parse(record), err
}

func read(ctx context.Context, live client.Reader) (*corev1.ConfigMap, error) {
	record := &corev1.ConfigMap{}
	if err := live.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: Name}, record); client.IgnoreNotFound(err) != nil {
		return record, fmt.Errorf("reading the ConfigMap %s/%s: %w", Namespace, Name, err)
	}
	return record, nil
}

// Add records disks. One that is already there keeps its entry.
func Add(ctx context.Context, live client.Reader, kube client.Writer, disks Set) error {
	return update(ctx, live, kube, func(data map[string]string) {
		for id, disk := range disks {
			if _, known := data[id]; !known {
				value, _ := json.Marshal(disk) // Strings and a time always encode.
				data[id] = string(value)
			}
		}
	})
}

// Forget drops the entry of a disk that is gone.
func Forget(ctx context.Context, live client.Reader, kube client.Writer, diskID string) error {
	return update(ctx, live, kube, func(data map[string]string) { delete(data, diskID) })
}

func update(ctx context.Context, live client.Reader, kube client.Writer, change func(map[string]string)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, err := read(ctx, live)
		if err != nil {
			return err
		}
		if record.Data == nil {
			record.Data = map[string]string{}
		}
		change(record.Data)
		if record.Name != "" {
			return kube.Update(ctx, record)
		}
		record.Namespace, record.Name = Namespace, Name
		return kube.Create(ctx, record)
	})
}

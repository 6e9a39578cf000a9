package clone

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
)

// The ConfigMap that holds the alarm, so that both programs share it and it outlives them.
const (
	Namespace = metav1.NamespaceSystem
	Name      = "oxide-clone"

	clusterIDKey = "clusterID"
	lastSeenKey  = "lastSeen"
)

// Reason is that of the Event.
const Reason = "CloneDetected"

// alarmDuration is how long an alarm outlasts the other cluster's last probe. It covers a restart over there.
const alarmDuration = 10 * time.Minute

// Alarm says when another cluster with an ID was last seen alive. The zero value is no alarm.
type Alarm struct {
	ClusterID string
	LastSeen  time.Time
}

// Parse reads the ConfigMap. One that cannot be read is no alarm: a live clone would soon write it again.
func Parse(record *corev1.ConfigMap) Alarm {
	lastSeen, _ := time.Parse(time.RFC3339, record.Data[lastSeenKey])
	return Alarm{ClusterID: record.Data[clusterIDKey], LastSeen: lastSeen}
}

// Active reports whether the alarm holds. It does not for a cluster that has since been given another ID.
func (a Alarm) Active(clusterID string, now time.Time) bool {
	return a.ClusterID == clusterID && now.Sub(a.LastSeen).Abs() < alarmDuration
}

// Message says what is wrong and what to do.
func (a Alarm) Message() string {
	return fmt.Sprintf("Another live cluster has this cluster's ID, %s. Nothing is collected, and no address is taken from a running instance. "+
		"Shut the copy down, or give it its own %s. This ends %.0f minutes later, or when you delete the ConfigMap %s/%s.",
		a.ClusterID, ownership.ClusterIDVariable, alarmDuration.Minutes(), Namespace, Name)
}

// Read returns the stored alarm, which may be over.
func Read(ctx context.Context, kube corev1client.ConfigMapsGetter) (Alarm, error) {
	record, err := kube.ConfigMaps(Namespace).Get(ctx, Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return Alarm{}, nil
	case err != nil:
		return Alarm{}, fmt.Errorf("reading the ConfigMap %s/%s: %w", Namespace, Name, err)
	}
	return Parse(record), nil
}

func write(ctx context.Context, kube corev1client.ConfigMapsGetter, alarm Alarm) error {
	record := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: Name},
		Data:       map[string]string{clusterIDKey: alarm.ClusterID, lastSeenKey: alarm.LastSeen.UTC().Format(time.RFC3339)},
	}
	_, err := kube.ConfigMaps(Namespace).Update(ctx, record, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = kube.ConfigMaps(Namespace).Create(ctx, record, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing the ConfigMap %s/%s: %w", Namespace, Name, err)
	}
	return nil
}

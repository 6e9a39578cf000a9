package jointoken

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
)

func claim(uid types.UID) *karpv1.NodeClaim {
	return &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "web", UID: uid}}
}

// withClaim serves one NodeClaim or an error, in place of what the API server holds.
func withClaim(server client.WithWatch, claim *karpv1.NodeClaim, err error) client.Client {
	return interceptor.NewClient(server, interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
			switch {
			case err != nil:
				return err
			case claim == nil:
				return c.Get(ctx, key, object)
			}
			claim.DeepCopyInto(object.(*karpv1.NodeClaim))
			return nil
		},
	})
}

func TestSweep(t *testing.T) {
	now := time.Unix(1e9, 0)
	registered := claim("ours")
	registered.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
	deleting := claim("ours")
	deleting.DeletionTimestamp = &metav1.Time{Time: now}

	for name, test := range map[string]struct {
		cached, live        *karpv1.NodeClaim
		liveErr             error
		age                 time.Duration
		foreign, reportOnly bool
		removed             bool
	}{
		"a slow boot keeps its token":             {cached: claim("ours"), age: 12 * time.Minute},
		"a joined node's token goes":              {cached: registered, removed: true},
		"it goes in report-only mode too":         {cached: registered, reportOnly: true, removed: true},
		"a claim being deleted loses its token":   {cached: deleting, removed: true},
		"an orphan is collected":                  {age: time.Minute, removed: true},
		"a namesake does not keep an orphan":      {cached: claim("other"), live: claim("other"), age: time.Minute, removed: true},
		"a young orphan waits":                    {age: time.Second},
		"report-only leaves an orphan":            {age: time.Minute, reportOnly: true},
		"a stale cache is not believed":           {live: claim("ours"), age: time.Minute},
		"an error is not an absence":              {liveErr: errors.New("timeout"), age: time.Minute},
		"an administrator's token is not touched": {foreign: true, age: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			token := &corev1.Secret{Type: corev1.SecretTypeBootstrapToken, ObjectMeta: metav1.ObjectMeta{
				Namespace: "kube-system", Name: "bootstrap-token-abcdef", CreationTimestamp: metav1.NewTime(now.Add(-test.age)),
			}}
			if !test.foreign {
				token.Labels = map[string]string{bootstrap.TokenOwnerLabel: "ours"}
				token.Annotations = map[string]string{bootstrap.TokenOwnerNameAnnotation: "web"}
			}
			server := fake.NewClientBuilder().WithObjects(token).Build()
			err := NewController(Options{
				Client:     withClaim(server, test.cached, nil),
				Reader:     withClaim(server, test.live, test.liveErr),
				Clock:      clocktesting.NewFakePassiveClock(now),
				ReportOnly: test.reportOnly,
			}).Sweep(t.Context())
			if !errors.Is(err, test.liveErr) {
				t.Errorf("got the error %v", err)
			}
			if removed := server.Get(t.Context(), client.ObjectKeyFromObject(token), token) != nil; removed != test.removed {
				t.Errorf("removed = %v", removed)
			}
		})
	}
}

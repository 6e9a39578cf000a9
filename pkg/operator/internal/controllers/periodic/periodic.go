// Package periodic runs the controllers that look at everything at once, on a timer.
//
// The rack sends no events, and a breaker has to count across objects. So most of our controllers have no object to be
// woken by, and are singletons, like Karpenter's own garbage collection.
package periodic

import (
	"context"
	"time"

	"github.com/awslabs/operatorpkg/singleton"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Controller begins a controller that is woken once at its start. The name is in metrics and logs.
func Controller(m manager.Manager, name string) *builder.Builder {
	return builder.ControllerManagedBy(m).Named(name).WatchesRawSource(singleton.Source())
}

// Every repeats a pass. It logs an error and keeps its pace, so that one stubborn object does not delay the others.
func Every(interval time.Duration, doing string, pass func(context.Context) error) reconcile.Func {
	return func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		if err := pass(ctx); err != nil {
			log.FromContext(ctx).Error(err, doing)
		}
		return reconcile.Result{RequeueAfter: interval}, nil
	}
}

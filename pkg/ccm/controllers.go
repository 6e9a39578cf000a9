package ccm

import (
	"context"
	"maps"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	controllermanager "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
)

const nodeLabelControllerName = "node-label-controller"

// controllers are the library's and ours. They start only in the leader, and --controllers selects among them.
func controllers() map[string]app.ControllerInitFuncConstructor {
	all := maps.Clone(app.DefaultInitFuncConstructors)
	services := all[names.ServiceLBController]
	services.Constructor = alongside(services.Constructor, func(ctx context.Context, c *cloud) { c.reconciler.Run(ctx) })
	all[names.ServiceLBController] = services
	all[nodeLabelControllerName] = app.ControllerInitFuncConstructor{
		Constructor: alongside(nil, func(ctx context.Context, c *cloud) { c.labeller.run(ctx) }),
	}
	return all
}

// alongside starts run together with one of the library's controllers, or alone if that is nil.
func alongside(stock app.InitFuncConstructor, run func(context.Context, *cloud)) app.InitFuncConstructor {
	return func(initContext app.ControllerInitContext, completed *config.CompletedConfig, provider cloudprovider.Interface) app.InitFunc {
		return func(ctx context.Context, controllerContext controllermanager.ControllerContext) (controller.Interface, bool, error) {
			go run(ctx, provider.(*cloud))
			if stock == nil {
				return nil, true, nil
			}
			return stock(initContext, completed, provider)(ctx, controllerContext)
		}
	}
}

package cluster

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// allowProxies grants the chart's role in each namespace that the CCM's arguments list for proxies, and makes the namespace.
func allowProxies(ctx context.Context, c *Cluster, args []string) error {
	flags := pflag.NewFlagSet(ccmName, pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	namespaces := flags.StringSlice("proxy-namespaces", nil, "")
	_ = flags.Parse(args) // The CCM names a mistake in its own arguments.
	for _, namespace := range *namespaces {
		if err := c.Apply(ctx, fmt.Sprintf("apiVersion: v1\nkind: Namespace\nmetadata: {name: %q}", namespace)); err != nil {
			return fmt.Errorf("--proxy-namespaces: %w", err)
		}
		err := eachObject(roles, func(object *unstructured.Unstructured) error {
			if !strings.HasSuffix(object.GetName(), ":proxies") {
				return nil
			}
			object.SetNamespace(namespace)
			return client.IgnoreAlreadyExists(c.Client.Create(ctx, object))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

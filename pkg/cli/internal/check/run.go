package check

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/explain"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/login"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/pausing"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/proxies"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Checker runs every check that it can. A rack or a cluster that is out of reach is a finding like any other.
type Checker struct {
	Login       func(context.Context) (login.Login, error)
	Kube        func() (client.Client, error)
	ProxyStats  proxies.Stats
	RackOptions []oxide.Option
	Clock       clock.Clock
}

// facts is what has been read. A part that could not be read is empty.
type facts struct {
	cluster.Cluster
	installed  cluster.Installation
	identity   oxide.Identity
	inventory  project.Inventory
	network    project.Network
	events     cluster.Events
	eventsErr  error
	now        time.Time
	karpenter  karpenterFacts
	proxies    []proxies.Proxy
	proxiesErr error
	waiting    waiting
	// providerTooOld is set if the provider cannot heed a pause.
	providerTooOld bool
	volumes        volumeCheck
}

// Run makes the checks.
func (c Checker) Run(ctx context.Context) Report {
	var report Report
	f := facts{now: c.Clock.Now()}
	clusterErr := c.readCluster(ctx, &f)
	projectRead := c.checkRack(ctx, &f, &report)
	if clusterErr != nil {
		report.add(one("cluster", Failure, "Check --kubeconfig and --context, and that your user may read the whole cluster.", "%v", clusterErr))
		return report
	}
	report.add(f.distribution(), f.cloudProvider(projectRead), f.builtIns(), addressCheck{&f}.serviceProxy(), f.controllers(), f.agreement(), f.nodeClasses(), f.omni(), f.services())
	report.add(checkNodePools(&f), checkFeatures(&f), checkIPv6(&f), f.waiting.pods, judgeProxies(f.proxies, f.proxiesErr))
	report.add(f.pause(), f.breakers(), launchHalts(&f), f.heldNodes(), f.dataDisks(projectRead), f.volumes.run(&f, projectRead))
	return report
}

func (c Checker) readCluster(ctx context.Context, f *facts) error {
	kube, err := c.Kube()
	if err != nil {
		return err
	}
	if f.installed, err = cluster.ReadInstallation(ctx, kube); err != nil {
		return err
	}
	f.events, f.eventsErr = cluster.ReadEvents(ctx, kube)
	f.providerTooOld = pausing.IsTooOld(ctx, kube, f.installed.Provider)
	f.karpenter = readKarpenter(ctx, kube)
	explained, err := explain.Read(ctx, kube, f.installed, c.Clock)
	f.waiting, f.volumes = readWaiting(ctx, explained, err), readVolumes(ctx, explained, err)
	f.Cluster, err = cluster.Read(ctx, kube)
	f.proxies, f.proxiesErr = proxies.Read(ctx, kube, c.ProxyStats, "", f.Services)
	return err
}

// checkRack reports whether it got as far as reading the project.
func (c Checker) checkRack(ctx context.Context, f *facts, report *Report) bool {
	user, err := c.Login(ctx)
	if err != nil {
		report.add(one("credentials", Failure, "Pass --profile, or set OXIDE_HOST and OXIDE_TOKEN.", "%v", err))
		return false
	}
	rack, identity, err := user.Connect(ctx, c.RackOptions...)
	if err != nil {
		report.add(connectFailure(err))
		return false
	}
	f.identity = identity
	report.add(
		one("rack", OK, "", "%s answers: silo %s, project %s", rack.Host(), identity.User.SiloName, identity.Project.Name),
		one("api-version", OK, "", "the rack serves %s", oxide.APIVersion))
	for _, controller := range f.installed.Controllers() {
		if difference := controller.Mismatch(rack, identity); difference != "" {
			report.add(one("project", Failure, "Give both controllers one Secret, and run this check with the same rack and project.", "%s", difference))
			return false
		}
	}
	report.add(c.tokens(ctx, f, user))
	var inventoryErr, networkErr error
	f.inventory, inventoryErr = project.ReadInventory(ctx, rack)
	f.network, networkErr = project.ReadNetwork(ctx, rack)
	utilization, quotaErr := rack.UtilizationView(ctx)
	images, imagesErr := project.Images(ctx, rack)
	pools, poolsErr := project.Pools(ctx, rack)
	subnetPools, subnetPoolsErr := project.SubnetPools(ctx, rack)
	report.add(
		unless("quota", quotaErr, func() []Finding { return judgeQuota(utilization) }),
		unless("images", imagesErr, func() []Finding { return judgeImages(images) }),
		unless("subnets", networkErr, func() []Finding { return judgeSubnets(f.network, f.NodeClasses) }),
		unless("pools", poolsErr, func() []Finding { return judgePools(pools) }),
		addressCheck{f}.subnetPools(subnetPools, subnetPoolsErr),
		unless("switch", errors.Join(inventoryErr, networkErr), addressCheck{f}.switchEntries),
		unless("firewall", errors.Join(inventoryErr, networkErr), firewallCheck{f}.run))
	return inventoryErr == nil
}

// tokens judges the tokens that the controllers hold, and the user's own only where those cannot be read.
// A controller's token goes to no host but the one that the user named, which is also the one in its Secret.
func (c Checker) tokens(ctx context.Context, f *facts, user login.Login) []Finding {
	writesFirewall := f.installed.FirewallMode() != servicespec.FirewallNone
	var all []Finding
	judged := map[string]bool{} // by source
	// The CCM comes first, as it may need more of a Secret that both read.
	for _, controller := range slices.Backward(f.installed.Controllers()) {
		theirs := user
		theirs.Token, theirs.TokenFile, theirs.Source = controller.Token, "", "Secret "+controller.Deployment.Namespace+"/"+controller.Secret
		if controller.Token != "" && controller.Host != "" && !judged[theirs.Source] {
			judged[theirs.Source] = true
			replace := " Then run `" + controller.SecretCommand() + "`; the controllers need no restart."
			all = append(all, c.token(ctx, theirs, writesFirewall && controller == f.installed.CCM, replace)...)
		}
	}
	if len(judged) == 0 {
		return c.token(ctx, user, writesFirewall, "")
	}
	return all
}

// token adds replace to each fix that ends in a new token.
func (c Checker) token(ctx context.Context, l login.Login, writesFirewall bool, replace string) []Finding {
	rack, _, err := l.Connect(ctx, c.RackOptions...)
	if err != nil {
		refused := connectFailure(err)
		refused[0].Fix += replace
		return refused
	}
	all := Token(ctx, rack, l.Source, writesFirewall, c.Clock.Now())
	for i := range all {
		if all[i].Fix == renewToken {
			all[i].Fix += replace
		}
	}
	return all
}

func connectFailure(err error) []Finding {
	failure, ok := errors.AsType[*login.Failure](err)
	if !ok {
		return one("credentials", Failure, "Correct the setting that is named, or its flag.", "%v", err)
	}
	return one(failure.Subject, Failure, failure.Fix, "%s", failure.Problem)
}

// unless makes a check whose facts could be read, and reports one whose facts could not.
func unless(check string, err error, judge func() []Finding) []Finding {
	switch {
	case oxide.IsNoAccess(err):
		return one(check, Failure, "Give the token's user the viewer role on the silo.", "%v", err)
	case err != nil:
		return one(check, Failure, "Try again, and tell the rack's operator if it lasts.", "%v", err)
	}
	return judge()
}

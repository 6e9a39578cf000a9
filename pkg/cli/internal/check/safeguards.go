package check

import (
	"cmp"
	"regexp"
	"slices"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/pausing"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
)

func (f *facts) pause() []Finding {
	found := findings{check: "pause"}
	state := pausing.StateOf(f.StoredPause, f.now)
	if !state.Active {
		return found.orOK("no pause is in effect")
	}
	end := "run `kubectl oxide resume`."
	if tool := cluster.GitOpsTool(f.StoredPause); tool != "" {
		end = "remove it from git, where " + tool + " finds it."
	}
	if state.Problem != "" {
		found.add(Failure, "Correct the ConfigMap, or "+end, "deletions are %s", state)
	} else {
		found.add(Warning, "Nothing, while the work goes on. To end it early, "+end, "deletions are %s", state)
	}
	if len(f.Held()) == 0 && f.providerTooOld {
		found.add(Failure, "Upgrade its chart.", "the provider is too old to heed the pause, and goes on deleting nodes")
	} else if unheld := f.Unheld(); len(unheld) > 0 {
		found.add(Warning, "If this lasts a minute, see that the provider runs, and that its image is as new as its chart.", "the provider has not held %s", output.Some(unheld))
	}
	return found.all
}

func (f *facts) breakers() []Finding {
	found := findings{check: "breakers"}
	if f.Clone.Active(f.installed.ClusterID(), f.now) {
		found.add(Failure, f.Clone.Message(), "another live cluster has this cluster's ID, and was last seen at %s", output.When(f.Clone.LastSeen, f.now))
	}
	for _, breaker := range f.OpenBreakers(f.events, f.now) {
		found.add(Warning, "Find the common cause, such as a rack update or a restore. The breaker closes by itself.", "%s: %s", breaker.Reason, breaker.Message)
	}
	if f.eventsErr != nil {
		found.add(Skipped, "", "the collectors' breakers show only in Events: %v", f.eventsErr)
	}
	return found.orOK("no breaker is known to be open, and no other cluster has this one's ID")
}

func (f *facts) heldNodes() []Finding {
	found := findings{check: "held-nodes"}
	for _, group := range f.Held() {
		what := output.Some(group.Names) + " (" + string(group.Reason) + ")"
		if !group.Until.IsZero() {
			what += " until " + output.When(group.Until, f.now)
		}
		switch group.Reason {
		case hold.DataNodeDown, hold.Halted, hold.Annotated:
			found.add(Warning, cmp.Or(group.Message, "See `kubectl oxide status`."), "down and held: %s", what)
		default:
			found.add(OK, "", "held: %s", what)
		}
	}
	return found.orOK("no node is held")
}

func (f *facts) dataDisks(projectRead bool) []Finding {
	found := findings{check: "data-disks"}
	for _, disk := range f.KeptDisks(f.inventory) {
		found.add(Warning, "Copy what you need from it. Then run `"+disk.DeleteCommand+"`.",
			"%s is kept from node %s, and takes %s of the quota", disk.Name, cmp.Or(disk.Node, "unknown"), output.Size(disk.Size))
	}
	if !projectRead && len(f.Kept) > 0 {
		found.add(Skipped, "", "the cluster records %s, which could not be looked for on the rack", output.Count(len(f.Kept), "kept disk"))
	}
	for _, class := range f.NodeClasses {
		if !slices.ContainsFunc(f.NodePools, func(pool karpv1.NodePool) bool { return pool.Spec.Template.Spec.NodeClassRef.Name == class.Name }) {
			continue
		}
		for _, disk := range class.Spec.DataDisks {
			if sign := signOfScratch(disk); sign != "" {
				found.add(Warning, "If nothing on it is worth keeping, set `scratch: true` on it. That replaces no node.",
					"data disk %s of OxideNodeClass %s %s, but is not declared scratch: a dead node is waited for, and its disk is then kept", disk.Name, class.Name, sign)
			}
		}
	}
	return found.orOK("no disk is kept, and none looks like scratch without saying so")
}

var scratchWord = regexp.MustCompile(`(^|[/_.-])(cache|scratch|tmp|temp|swap|containerd|docker|buildkit)($|[/_.-])`)

// signOfScratch is narrow on purpose. To hold data is the safe default, and nobody should be nagged out of it.
func signOfScratch(disk v1alpha1.DataDisk) string {
	switch {
	case disk.Scratch || disk.KubeletStorage:
		return ""
	case scratchWord.MatchString(disk.MountPath):
		return "is mounted at " + disk.MountPath
	case scratchWord.MatchString(disk.Name):
		return "is named like scratch"
	}
	return ""
}

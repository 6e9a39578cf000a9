// Package explain gives the one reason why a pod is pending, a Service unserved, a NodePool idle or a node still there.
//
// Several things are often wrong at once, and most are effects: a pod pends because a NodePool is not ready, because its
// NodeClass finds no image. Each explainer follows that chain to the first thing that a person can change. Whether a pod
// fits and whether a node may go is left to Karpenter's own code, in package dryrun.
package explain

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
)

// Cause names a kind of reason, for scripts. Beside those here, it can be the reason of one of the controllers' Events or holds.
type Cause string

// The causes that any object can have.
const (
	Deleting           Cause = "Deleting"
	ProviderNotRunning Cause = "ProviderNotRunning"
	// Undetermined means that the plugin lacks what it needs to tell.
	Undetermined Cause = "Undetermined"
)

// Reason is why an object is as it is.
type Reason struct {
	Cause Cause `json:"cause"`
	// Message is a clause about the object.
	Message string `json:"message"`
	// Fix is in whole sentences, and empty where there is nothing to do.
	Fix string `json:"fix,omitempty"`
}

func because(cause Cause, format string, args ...any) Reason {
	return Reason{Cause: cause, Message: fmt.Sprintf(format, args...)}
}

func (r Reason) fix(format string, args ...any) Reason {
	r.Fix = fmt.Sprintf(format, args...)
	return r
}

// after makes the reason of one object that of another which depends on it.
func (r Reason) after(format string, args ...any) Reason {
	r.Message = fmt.Sprintf(format, args...) + r.Message
	return r
}

func undetermined(err error) Reason {
	return because(Undetermined, "Karpenter's decision cannot be worked out: %v", err)
}

// told turns a controller's message into a Reason. Their first sentence is the cause, and the rest the fix.
func told(cause Cause, sentences string) Reason {
	depth := 0
	for i, r := range sentences {
		switch {
		case r == '(':
			depth++
		case r == ')':
			depth--
		case depth == 0 && strings.HasPrefix(sentences[i:], ". "):
			return Reason{cause, clause(sentences[:i]), sentences[i+2:]}
		}
	}
	return Reason{Cause: cause, Message: clause(sentences)}
}

// clause lets a sentence follow a colon. A first word such as NodePool or IP keeps its capital.
func clause(sentence string) string {
	sentence = strings.TrimSuffix(sentence, ".")
	word, _, _ := strings.Cut(sentence, " ")
	first, size := utf8.DecodeRuneInString(word)
	if word == "" || word == "Karpenter" || word == "Service" || strings.ContainsFunc(word[size:], unicode.IsUpper) {
		return sentence
	}
	return string(unicode.ToLower(first)) + sentence[size:]
}

// Explanation is the report on one object.
type Explanation struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	Reason
	// NodePools has what each makes of a pod that none takes, if there are several.
	NodePools []Verdict `json:"nodePools,omitempty"`
}

// Verdict is why one NodePool launches no node for a pod.
type Verdict struct {
	Name string `json:"name"`
	Reason
	rank rank
}

// Print puts the reason first, and then what each NodePool said.
func (e Explanation) Print(page *output.Page) {
	page.Linef("%s: %s", page.Styled(output.Bold, output.Plain(e.Kind+" "+e.Name)), output.Plain(string(e.Cause)))
	page.Linef("  Why: %s", output.Plain(e.Message))
	if e.Fix != "" {
		page.Linef("  Fix: %s", output.Plain(e.Fix))
	}
	if len(e.NodePools) == 0 {
		return
	}
	var rows [][]string
	for _, verdict := range e.NodePools {
		rows = append(rows, []string{verdict.Name, string(verdict.Cause), verdict.Message})
	}
	page.Heading("By NodePool")
	page.Table(rows)
}

// Explainer has an explainer for each kind. They share one run of Karpenter's scheduler, made when it is first needed.
type Explainer struct {
	Pods      *Pods
	Services  Services
	NodePools NodePools
	Nodes     Nodes
}

// New returns the explainers of a cluster at one moment.
func New(ctx context.Context, f *Facts) Explainer {
	round := sync.OnceValues(func() (*round, error) { return newRound(ctx, f) })
	pods := &Pods{Facts: f, round: round, alike: map[string]Explanation{}}
	nodes := Nodes{Facts: f, pods: pods, disrupter: disrupterOf(ctx, round)}
	return Explainer{Pods: pods, Services: Services{f, pods}, NodePools: NodePools{f, round, nodes}, Nodes: nodes}
}

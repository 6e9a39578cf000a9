package bootstrap

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
	tokenutil "k8s.io/cluster-bootstrap/token/util"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const (
	// labelAllowance is the room that validation keeps for a claim's labels and taints, which it cannot know.
	labelAllowance = 2 << 10
	// sampleToken stands in for a node's token during validation.
	sampleToken = "000000.0000000000000000"
)

// Options is what a Provider needs.
type Options struct {
	// Client writes join tokens.
	Client client.Client
	// Reader reads from the API server, so that Secrets and ConfigMaps need no watch.
	Reader client.Reader
	// Namespace holds the Secrets that NodeClasses name.
	Namespace string
	Clock     clock.PassiveClock
}

// Provider makes user data. It is safe for concurrent use.
type Provider struct {
	Options
	recent recentReads
}

// NewProvider returns a Provider.
func NewProvider(options Options) *Provider {
	return &Provider{Options: options, recent: recentReads{objects: cache.NewLRUExpireCacheWithClock(maxRecentReads, options.Clock)}}
}

// UserData returns the user data of a claim's instance. A repeated call for a claim uses the same join token.
func (p *Provider) UserData(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass, claim *karpv1.NodeClaim, node Node) ([]byte, error) {
	settings := nodeClass.Spec.Bootstrap
	j, err := p.gather(ctx, &nodeClass.Spec, claim, node)
	if err != nil {
		return nil, err
	}
	if j.token == "" && needs(settings, ".Token") {
		if j.token, err = p.token(ctx, claim, families[settings.Family].tokenGroup); err != nil {
			return nil, err
		}
	}
	return render(settings.Family, j, 0)
}

// Validate tries all that UserData does, on fresh reads, without making a token.
// It returns an [InvalidError] for what the user must mend. Any other error may pass.
func (p *Provider) Validate(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass, kubelet v1alpha1.Kubelet) error {
	p.recent.forget()
	node := Node{Name: strings.Repeat("n", 63), Kubelet: kubelet}
	for i := range nodeClass.Spec.DataDisks {
		node.DiskSerials = append(node.DiskSerials, fmt.Sprintf("data%016d", i))
	}
	j, err := p.gather(ctx, &nodeClass.Spec, &karpv1.NodeClaim{}, node)
	if err != nil {
		return err
	}
	if j.token == "" {
		j.token = sampleToken
	}
	_, err = render(nodeClass.Spec.Bootstrap.Family, j, labelAllowance)
	return err
}

func (p *Provider) gather(ctx context.Context, spec *v1alpha1.OxideNodeClassSpec, claim *karpv1.NodeClaim, node Node) (join, error) {
	j, err := newJoin(spec, claim, node)
	if err != nil {
		return j, err
	}
	if ref := spec.UserDataSecretRef; ref != nil {
		if j.userData, err = p.secretValue(ctx, ref); err != nil {
			return j, err
		}
	}
	if ref := spec.Bootstrap.TalosConfigSecretRef; ref != nil {
		if j.base, err = p.secretValue(ctx, ref); err != nil {
			return j, err
		}
	}
	if spec.Bootstrap.TokenSecretRef != nil {
		if j.token, err = p.sharedToken(ctx, spec.Bootstrap); err != nil {
			return j, err
		}
	}
	j.server, err = p.findServer(ctx, spec.Bootstrap, node.Name)
	return j, err
}

func (p *Provider) sharedToken(ctx context.Context, settings v1alpha1.Bootstrap) (string, error) {
	value, err := p.secretValue(ctx, settings.TokenSecretRef)
	if err != nil {
		return "", err
	}
	words := strings.Fields(string(cleanText(value)))
	if len(words) != 1 {
		return "", invalid(ReasonInvalidSettings, "the Secret %s must hold one join token and nothing else", settings.TokenSecretRef.Name)
	}
	if (settings.Family == v1alpha1.FamilyKubeadm || settings.Family == v1alpha1.FamilyTalos) && !tokenutil.IsValidBootstrapToken(words[0]) {
		return "", invalid(ReasonInvalidSettings,
			"the Secret %s must hold a bootstrap token: 6 characters, a dot and 16 more", settings.TokenSecretRef.Name)
	}
	return words[0], nil
}

func (p *Provider) secretValue(ctx context.Context, ref *v1alpha1.SecretKeyRef) ([]byte, error) {
	secret, err := read[corev1.Secret](ctx, p, p.Namespace, ref.Name)
	if apierrors.IsNotFound(err) {
		return nil, invalid(ReasonSecretNotFound, "the Secret %s does not exist: create it in the namespace %s", ref.Name, p.Namespace)
	} else if err != nil {
		return nil, fmt.Errorf("reading the Secret %s/%s: %w", p.Namespace, ref.Name, err)
	}
	value, found := secret.Data[ref.Key]
	if !found {
		return nil, invalid(ReasonSecretNotFound, "the Secret %s/%s has no key %s", p.Namespace, ref.Name, ref.Key)
	}
	if len(value) == 0 {
		return nil, invalid(ReasonInvalidSettings, "the key %s of the Secret %s/%s is empty", ref.Key, p.Namespace, ref.Name)
	}
	return value, nil
}

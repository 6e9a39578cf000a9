package bootstrap

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/big"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	tokenapi "k8s.io/cluster-bootstrap/token/api"
	tokenutil "k8s.io/cluster-bootstrap/token/util"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// These name the NodeClaim on a join token's Secret. Only Secrets with the label are ever removed.
const (
	TokenOwnerLabel          = "karpenter.k8s.oxide/nodeclaim-uid"
	TokenOwnerNameAnnotation = "karpenter.k8s.oxide/nodeclaim"
)

const (
	// joinWindow covers Karpenter's 5 minutes for a launch and 15 for the registration.
	joinWindow = 20 * time.Minute
	// tokenLifetime is longer, so that a repeated launch seldom has to extend it.
	tokenLifetime = 30 * time.Minute
	// tokenIDTries is how many IDs a claim tries. There are only 2 billion, so two claims can meet on one.
	tokenIDTries = 4
)

// token returns the claim's own bootstrap token, and makes it on the first call.
func (p *Provider) token(ctx context.Context, claim *karpv1.NodeClaim, group string) (string, error) {
	for try := range tokenIDTries {
		secret, err := newTokenSecret(claim, tokenID(claim.UID, try), group, p.Clock.Now())
		if err != nil {
			return "", err
		}
		err = p.Client.Create(ctx, secret)
		if apierrors.IsAlreadyExists(err) {
			secret, err = p.reuseToken(ctx, secret)
		}
		if err != nil {
			return "", fmt.Errorf("making a join token: %w", err)
		}
		if secret != nil {
			return tokenutil.TokenFromIDAndSecret(
				string(secret.Data[tokenapi.BootstrapTokenIDKey]), string(secret.Data[tokenapi.BootstrapTokenSecretKey])), nil
		}
	}
	return "", fmt.Errorf("making a join token: all %d of the claim's token IDs are taken", tokenIDTries)
}

// reuseToken returns the Secret that has wanted's name, or nil if it is someone else's.
// The token in it stays, because an instance may have been given it already.
func (p *Provider) reuseToken(ctx context.Context, wanted *corev1.Secret) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	if err := p.Reader.Get(ctx, client.ObjectKeyFromObject(wanted), secret); err != nil {
		return nil, err
	}
	if secret.Labels[TokenOwnerLabel] != wanted.Labels[TokenOwnerLabel] {
		return nil, nil
	}
	expires, err := time.Parse(time.RFC3339, string(secret.Data[tokenapi.BootstrapTokenExpirationKey]))
	if err == nil && expires.Sub(p.Clock.Now()) >= joinWindow {
		return secret, nil
	}
	secret.Data[tokenapi.BootstrapTokenExpirationKey] = wanted.Data[tokenapi.BootstrapTokenExpirationKey]
	return secret, p.Client.Update(ctx, secret)
}

// tokenID is a token's public half. It follows from the claim, so that a repeated launch finds the first token.
func tokenID(claim types.UID, try int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", claim, try))
	digits := new(big.Int).SetBytes(sum[:]).Text(36)
	return digits[len(digits)-tokenapi.BootstrapTokenIDBytes:]
}

// newTokenSecret makes a token that cannot sign: nodes are given the CA, and each signing token would
// add a signature to the one cluster-info ConfigMap.
func newTokenSecret(claim *karpv1.NodeClaim, id, group string, now time.Time) (*corev1.Secret, error) {
	random, err := tokenutil.GenerateBootstrapToken()
	if err != nil {
		return nil, err
	}
	_, secret, _ := strings.Cut(random, ".")
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   metav1.NamespaceSystem,
			Name:        tokenutil.BootstrapTokenSecretName(id),
			Labels:      map[string]string{TokenOwnerLabel: string(claim.UID)},
			Annotations: map[string]string{TokenOwnerNameAnnotation: claim.Name},
		},
		Type: tokenapi.SecretTypeBootstrapToken,
		Data: map[string][]byte{
			tokenapi.BootstrapTokenIDKey:               []byte(id),
			tokenapi.BootstrapTokenSecretKey:           []byte(secret),
			tokenapi.BootstrapTokenDescriptionKey:      []byte("Joins the node of NodeClaim " + claim.Name),
			tokenapi.BootstrapTokenExpirationKey:       []byte(now.Add(tokenLifetime).UTC().Format(time.RFC3339)),
			tokenapi.BootstrapTokenUsageAuthentication: []byte("true"),
			tokenapi.BootstrapTokenExtraGroupsKey:      []byte(group),
		},
	}, nil
}

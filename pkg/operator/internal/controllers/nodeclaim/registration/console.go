package registration

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
)

const (
	// More is read than is shown, so that no secret escapes by being cut in two.
	consoleRead  = 16 << 10
	consoleShown = 2 << 10
)

// consoleTail is the part of an Event that gives the serial console, or says why it does not.
func (c *Controller) consoleTail(ctx context.Context, claim *karpv1.NodeClaim, instanceID string) string {
	raw, err := c.Rack.InstanceSerialConsole(ctx, instanceID, consoleRead)
	if err != nil {
		return fmt.Sprintf("Its serial console could not be read: %v.", err)
	}
	secrets, err := c.secretsOf(ctx, claim)
	if err != nil {
		return fmt.Sprintf("Its serial console is withheld, because the secrets to remove from it could not be read: %v.", err)
	}
	if text := cleanTail(raw, secrets); text != "" {
		return "The end of its serial console:\n" + text
	}
	return "Its serial console is empty."
}

var (
	terminalCodes = regexp.MustCompile(`\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]`)
	longWords     = regexp.MustCompile(`[^\s"'=:,;]{8,}`)
)

func cleanTail(raw []byte, secrets []string) string {
	text := terminalCodes.ReplaceAllString(string(raw), "")
	if _, rest, found := strings.Cut(text, "\n"); found && len(raw) >= consoleRead {
		text = rest
	}
	// The longest go first, or a secret that holds a shorter one would be left half shown.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range secrets {
		text = strings.ReplaceAll(text, secret, "[redacted]")
	}
	text = strings.TrimSpace(bootstrap.Redact(text))
	return strings.ToValidUTF8(text[max(0, len(text)-consoleShown):], "")
}

// secretsOf returns what has no known form but comes from the NodeClass's Secrets: the shared token,
// and the long words with a digit in the user data.
func (c *Controller) secretsOf(ctx context.Context, claim *karpv1.NodeClaim) ([]string, error) {
	var nodeClass v1alpha1.OxideNodeClass
	if err := c.Kube.Get(ctx, client.ObjectKey{Name: claim.Spec.NodeClassRef.Name}, &nodeClass); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	token, err := c.secretValue(ctx, nodeClass.Spec.Bootstrap.TokenSecretRef)
	if err != nil {
		return nil, err
	}
	userData, err := c.secretValue(ctx, nodeClass.Spec.UserDataSecretRef)
	if err != nil {
		return nil, err
	}
	secrets := strings.Fields(token)
	for _, word := range longWords.FindAllString(userData, -1) {
		if strings.ContainsAny(word, "0123456789") {
			secrets = append(secrets, word)
		}
	}
	return secrets, nil
}

func (c *Controller) secretValue(ctx context.Context, ref *v1alpha1.SecretKeyRef) (string, error) {
	if ref == nil {
		return "", nil
	}
	var secret corev1.Secret
	err := c.Secrets.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: ref.Name}, &secret)
	return strings.TrimPrefix(string(secret.Data[ref.Key]), "\ufeff"), client.IgnoreNotFound(err)
}

package nodeclass

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func resolveSSHKeys(ctx context.Context, l *lookups, nodeClass *v1alpha1.OxideNodeClass) error {
	var resolved []v1alpha1.ResolvedSSHKey
	for i, wanted := range nodeClass.Spec.SSHKeys {
		if wanted.Name == "" {
			if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(wanted.PublicKey)); err != nil {
				return problemf("SSHKeyInvalid", "sshKeys[%d].publicKey is not a public key. Paste the whole line of the .pub file.", i)
			}
			continue
		}
		keys, err := l.sshKeys.get(ctx, l, "", l.rack.CurrentUserSSHKeyList)
		if err != nil {
			return fmt.Errorf("listing SSH keys: %w", err)
		}
		key, ok := find(keys, wanted.Name)
		if !ok {
			return problemf("SSHKeyNotFound", "The token's user has no SSH key %s. Add it to that user, or give it as publicKey. The user's keys: %s.", wanted.Name, choices(keys))
		}
		if found := (v1alpha1.ResolvedSSHKey{ID: key.ID, Name: key.Name}); !slices.Contains(resolved, found) {
			resolved = append(resolved, found)
		}
	}
	nodeClass.Status.SSHKeys = resolved
	return nil
}

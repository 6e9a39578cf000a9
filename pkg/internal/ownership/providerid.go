package ownership

import (
	"fmt"
	"strings"

	"github.com/google/uuid"
)

// providerIDPrefix is stored in every Node and shared with Oxide's CCM. It can never change.
const providerIDPrefix = "oxide://"

// ProviderID is the provider ID of an instance's Node.
func ProviderID(instanceID string) string { return providerIDPrefix + instanceID }

// IsOxide reports whether a provider ID claims to be Oxide's, well-formed or not.
func IsOxide(providerID string) bool { return strings.HasPrefix(providerID, "oxide:") }

// InstanceID returns the instance in a provider ID, spelled as the API spells it.
func InstanceID(providerID string) (string, error) {
	text, found := strings.CutPrefix(providerID, providerIDPrefix)
	id, err := uuid.Parse(text)
	if !found || err != nil {
		return "", fmt.Errorf("provider ID %q is not %s<instance UUID>", providerID, providerIDPrefix)
	}
	return id.String(), nil
}

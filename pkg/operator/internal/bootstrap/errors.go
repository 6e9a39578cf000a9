package bootstrap

import "fmt"

// Reasons for which a NodeClass cannot bootstrap a node. They appear in its status.
const (
	ReasonSecretNotFound   = "SecretNotFound"
	ReasonInvalidUserData  = "InvalidUserData"
	ReasonUserDataTooLarge = "UserDataTooLarge"
	ReasonDiscoveryFailed  = "DiscoveryFailed"
	ReasonInvalidSettings  = "InvalidSettings"
)

// InvalidError is a fault that the user must mend. Its message quotes nothing from a Secret.
type InvalidError struct {
	Reason  string
	Message string
}

func (e *InvalidError) Error() string { return e.Message }

func invalid(reason, format string, args ...any) error {
	return &InvalidError{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

package convert

import (
	"io"
	"regexp"
	"strings"

	"github.com/emersion/go-message"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// maxUserData is AWS's own limit, and leaves half of the rack's for the join.
const maxUserData = 16 << 10

// awsOnly matches what works only on AWS or its images. A script that fails there would keep the node from joining.
var awsOnly = regexp.MustCompile(`(?i)\b(eks|aws|amazon\w*|ec2|nodeadm|yum|dnf)\b|169\.254\.169\.254|/etc/kubernetes/kubelet/|/dev/(xvd|nvme)`)

// convertUserData keeps it whole or not at all, since its parts may depend on each other.
func convertUserData(o *object, spec field, family v1alpha1.BootstrapFamily) {
	userData := spec.get("userData")
	text, why := userData.text(), ""
	switch found := awsOnly.FindString(text); {
	case strings.TrimSpace(text) == "":
		return
	case family == v1alpha1.FamilyTalos:
		why = "Talos runs no scripts"
	case found != "":
		why = "it uses " + found + ", which is for AWS or its images"
	case !isForCloudInit(text):
		why = "it is not a script, a cloud-config or a whole MIME document"
	case len(text) > maxUserData:
		why = "it is over 16 KiB"
	default:
		o.comment(userData, warning("userData is kept, and runs before the join. Check that it suits the new image."))
		return
	}
	o.drop(spec, warning("userData is left out: "+why+". The provider joins the node itself, so put back only what else you need."), userData)
}

func isForCloudInit(text string) bool {
	if strings.HasPrefix(text, "#!") || strings.HasPrefix(text, "#cloud-config") {
		return true
	}
	entity, err := message.Read(strings.NewReader(text))
	if err != nil {
		return false
	}
	parts := entity.MultipartReader()
	for n := 0; parts != nil; n++ {
		if _, err := parts.NextPart(); err != nil {
			return n > 0 && err == io.EOF //nolint:errorlint // A document that is cut short gives a wrapped EOF.
		}
	}
	return false
}

package bootstrap

import (
	"bytes"
	"errors"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// templateData is what a Custom template sees. Users' templates name these fields, so they can only be added to.
type templateData struct {
	NodeName      string
	Endpoint      string
	CABundle      string
	Token         string
	Labels        map[string]string
	LabelList     []string
	Taints        []corev1.Taint
	TaintList     []string
	Kubelet       v1alpha1.Kubelet
	KubeletFlags  []string
	Disks         []disk
	DiskFunctions string
	NameDisks     string
	SSHKeys       []string
	UserData      string
}

// printedValue matches the errors in which text/template prints a value, which may come from a Secret.
var printedValue = regexp.MustCompile(`(?s)(can't iterate over|can't use) .*`)

// renderCustom fills in the user's template. The result may be in any format, but what looks
// like cloud-init's is checked as such.
func renderCustom(j join) ([]byte, error) {
	if err := checkNothingIgnored(j); err != nil {
		return nil, err
	}
	var out limitedBuffer
	err := executeTemplate(&out, string(cleanText(j.base)), templateData{
		NodeName:  j.nodeName,
		Endpoint:  j.endpoint,
		CABundle:  string(j.ca),
		Token:     j.token,
		Labels:    j.labels,
		LabelList: j.labelList(),
		Taints:    j.taints,
		TaintList: j.taintList(),
		Kubelet:   j.kubelet,
		KubeletFlags: append([]string{
			"cloud-provider=external",
			"node-labels=" + strings.Join(j.labelList(), ","),
			"register-with-taints=" + strings.Join(j.taintList(), ","),
		}, kubeletFlags(j.kubelet)...),
		Disks:         j.disks,
		DiskFunctions: diskFunctions,
		NameDisks:     nameDisks,
		SSHKeys:       j.sshKeys,
		UserData:      string(cleanText(j.userData)),
	})
	if excess, ok := errors.AsType[overBudget](err); ok {
		return nil, invalid(ReasonInvalidUserData, "the template %s", excess)
	} else if errors.Is(err, errTooLarge) {
		return nil, invalid(ReasonUserDataTooLarge, "the template gives more than the rack's limit of %d bytes of user data", MaxUserDataBytes)
	} else if err != nil {
		return nil, invalid(ReasonInvalidUserData, "%s", Redact(printedValue.ReplaceAllString(err.Error(), "$1 this value")))
	}
	rendered := bytes.TrimLeft(out.text, " \t\n")
	if len(rendered) == 0 {
		return nil, invalid(ReasonInvalidUserData, "the template gives no user data")
	}
	if typeOf(rendered) == typeCloudConfig {
		if _, err := yamlDocuments(rendered); err != nil {
			return nil, invalid(ReasonInvalidUserData, "the cloud-config that the template gives %v", err)
		}
	}
	return rendered, nil
}

// needs reports whether a family's user data holds a variable. A template that does not use
// the token or the endpoint is spared making or finding it.
func needs(settings v1alpha1.Bootstrap, variable string) bool {
	return settings.Family != v1alpha1.FamilyCustom || strings.Contains(settings.Template, variable)
}

// checkNothingIgnored refuses settings that would silently have no effect.
func checkNothingIgnored(j join) error {
	for _, setting := range []struct {
		variable, what string
		isSet          bool
	}{
		{".UserData", "user data", len(j.userData) > 0},
		{".SSHKeys", "literal SSH keys", len(j.sshKeys) > 0},
		{".Disks", "data disks to mount", len(j.disks) > 0},
	} {
		if setting.isSet && !bytes.Contains(j.base, []byte(setting.variable)) {
			return invalid(ReasonInvalidSettings, "the NodeClass has %s, but the template does not use %s", setting.what, setting.variable)
		}
	}
	return nil
}

var errTooLarge = errors.New("too large")

// limitedBuffer stops a template as soon as its output passes the limit.
type limitedBuffer struct {
	text []byte
}

func (b *limitedBuffer) Write(text []byte) (int, error) {
	if len(b.text)+len(text) > MaxUserDataBytes {
		return 0, errTooLarge
	}
	b.text = append(b.text, text...)
	return len(text), nil
}

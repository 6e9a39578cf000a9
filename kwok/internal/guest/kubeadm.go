package guest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
)

type joinConfiguration struct {
	metav1.TypeMeta `json:",inline"`
	Discovery       struct {
		BootstrapToken *struct {
			APIServerEndpoint        string   `json:"apiServerEndpoint"`
			Token                    string   `json:"token"`
			CACertHashes             []string `json:"caCertHashes"`
			UnsafeSkipCAVerification bool     `json:"unsafeSkipCAVerification"`
		} `json:"bootstrapToken"`
		File *struct {
			KubeConfigPath string `json:"kubeConfigPath"`
		} `json:"file"`
		TLSBootstrapToken string `json:"tlsBootstrapToken"`
	} `json:"discovery"`
	NodeRegistration struct {
		Name   string         `json:"name"`
		Taints []corev1.Taint `json:"taints"`
		// KubeletExtraArgs is a map in v1beta3 and a list in v1beta4.
		KubeletExtraArgs json.RawMessage `json:"kubeletExtraArgs"`
	} `json:"nodeRegistration"`
	Patches struct {
		Directory string `json:"directory"`
	} `json:"patches"`
}

// kubeadm is `kubeadm join` on a machine.
type kubeadm struct{ *machine }

func (k kubeadm) joinRequest(file string, kubelet *kubeletConfig) (*joinRequest, error) {
	request := &joinRequest{program: "kubeadm", group: "system:bootstrappers:kubeadm:default-node-token", kubelet: kubelet}
	var config joinConfiguration
	if err := k.decode(file, &config); err != nil {
		return nil, fmt.Errorf("kubeadm: %w", err)
	}
	if config.Kind != "JoinConfiguration" {
		return nil, fmt.Errorf("kubeadm: %s holds no JoinConfiguration", file)
	}
	if err := errors.Join(k.discover(config, request), k.configureKubelet(config, kubelet)); err != nil {
		return nil, fmt.Errorf("kubeadm: %w", err)
	}
	return request, nil
}

func (k kubeadm) discover(config joinConfiguration, request *joinRequest) error {
	request.token = config.Discovery.TLSBootstrapToken
	byToken, byFile := config.Discovery.BootstrapToken, config.Discovery.File
	if (byToken == nil) == (byFile == nil) {
		return errors.New("discovery needs one of bootstrapToken and file")
	}
	if byToken != nil {
		if len(byToken.CACertHashes) == 0 && !byToken.UnsafeSkipCAVerification {
			return errors.New("discovery by token needs caCertHashes")
		}
		request.server, request.pins = "https://"+byToken.APIServerEndpoint, byToken.CACertHashes
		request.token = cmp.Or(request.token, byToken.Token)
		return nil
	}
	text, _ := k.read(byFile.KubeConfigPath)
	if kubeconfig, err := clientcmd.Load([]byte(text)); err == nil {
		for _, cluster := range kubeconfig.Clusters {
			request.server, request.ca = cluster.Server, cluster.CertificateAuthorityData
		}
	}
	if len(request.ca) == 0 {
		return fmt.Errorf("%s is not a kubeconfig with a server and a CA", byFile.KubeConfigPath)
	}
	return nil
}

func (k kubeadm) configureKubelet(config joinConfiguration, kubelet *kubeletConfig) error {
	if config.Patches.Directory != "" {
		for _, patch := range k.list(path.Join(config.Patches.Directory, "kubeletconfiguration")) {
			if err := k.decode(patch, &kubelet.KubeletConfiguration); err != nil {
				return err
			}
		}
	}
	kubelet.name = cmp.Or(config.NodeRegistration.Name, kubelet.name)
	kubelet.RegisterWithTaints = append(kubelet.RegisterWithTaints, config.NodeRegistration.Taints...)
	flags, err := config.kubeletFlags()
	if err != nil {
		return fmt.Errorf("kubeletExtraArgs has the wrong form for %s", config.APIVersion)
	}
	return kubelet.setFlags(flags)
}

func (c joinConfiguration) kubeletFlags() (flags []string, err error) {
	raw := c.NodeRegistration.KubeletExtraArgs
	if raw == nil {
		return nil, nil
	}
	if c.APIVersion == "kubeadm.k8s.io/v1beta3" {
		var args map[string]string
		err = json.Unmarshal(raw, &args)
		return flagList(args), err
	}
	var args []struct{ Name, Value string }
	err = json.Unmarshal(raw, &args)
	for _, arg := range args {
		flags = append(flags, arg.Name+"="+arg.Value)
	}
	return flags, err
}

package bootstrap

import (
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
)

const (
	kubeadmConfigPath    = configDirectory + "/kubeadm.yaml"
	kubeadmDiscoveryPath = configDirectory + "/discovery.yaml"
	kubeadmPatches       = configDirectory + "/patches"

	kubeadmCommands = `echo "providerID: $provider_id" >` + kubeadmPatches + `/kubeletconfiguration1+merge.yaml
systemctl enable kubelet
kubeadm join --config ` + kubeadmConfigPath + "\n"
)

// joinConfiguration is the part of kubeadm's type that we set. The type itself is in k8s.io/kubernetes,
// which cannot be imported.
type joinConfiguration struct {
	metav1.TypeMeta `json:",inline"`
	Discovery       struct {
		File struct {
			KubeConfigPath string `json:"kubeConfigPath"`
		} `json:"file"`
		TLSBootstrapToken string `json:"tlsBootstrapToken"`
	} `json:"discovery"`
	NodeRegistration struct {
		Name             string         `json:"name"`
		Taints           []corev1.Taint `json:"taints"`
		KubeletExtraArgs []argument     `json:"kubeletExtraArgs"`
	} `json:"nodeRegistration"`
	Patches struct {
		Directory string `json:"directory"`
	} `json:"patches"`
}

type argument struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

func renderKubeadm(j join) ([]byte, error) {
	config := joinConfiguration{TypeMeta: metav1.TypeMeta{APIVersion: "kubeadm.k8s.io/v1beta4", Kind: "JoinConfiguration"}}
	config.Discovery.File.KubeConfigPath = kubeadmDiscoveryPath
	config.Discovery.TLSBootstrapToken = j.token
	config.NodeRegistration.Name = j.nodeName
	config.NodeRegistration.Taints = j.taints
	config.NodeRegistration.KubeletExtraArgs = []argument{{"cloud-provider", "external"}, {"node-labels", strings.Join(j.labelList(), ",")}}
	config.Patches.Directory = kubeadmPatches

	configFile, configErr := yamlFile(kubeadmConfigPath, config)
	discoveryFile, discoveryErr := yamlFile(kubeadmDiscoveryPath, clientcmdv1.Config{
		APIVersion: "v1",
		Kind:       "Config",
		Clusters:   []clientcmdv1.NamedCluster{{Cluster: clientcmdv1.Cluster{Server: j.endpoint, CertificateAuthorityData: j.ca}}},
	})
	patchFile, patchErr := yamlFile(kubeadmPatches+"/kubeletconfiguration0+merge.yaml", j.kubelet)
	if err := errors.Join(configErr, discoveryErr, patchErr); err != nil {
		return nil, err
	}
	return renderCloudInit(j, distribution{
		files:    []file{configFile, discoveryFile, patchFile},
		commands: kubeadmCommands,
		storage:  []string{"/var/lib/containerd", "/var/lib/containers"},
	})
}

package realguest

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const joinTimeout = 5 * time.Minute

// fixedNodes joins the rack file's fixed nodes, which have no user data, as an administrator would.
type fixedNodes struct {
	kube                    kubernetes.Interface
	endpoint, token, caHash string
}

func admitFixedNodes(ctx context.Context, config *rest.Config) (f *fixedNodes, err error) {
	f = &fixedNodes{endpoint: strings.TrimPrefix(config.Host, "https://")}
	if f.kube, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	ca, err := certutil.ParseCertsPEM(config.CAData)
	if err != nil {
		return nil, err
	}
	f.caHash = fmt.Sprintf("sha256:%x", sha256.Sum256(ca[0].RawSubjectPublicKeyInfo))
	if f.token, err = bootstraputil.GenerateBootstrapToken(); err != nil {
		return nil, err
	}
	id, secret, _ := strings.Cut(f.token, ".")
	_, err = f.kube.CoreV1().Secrets(metav1.NamespaceSystem).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: bootstraputil.BootstrapTokenSecretName(id)},
		Type:       bootstrapapi.SecretTypeBootstrapToken,
		StringData: map[string]string{
			bootstrapapi.BootstrapTokenIDKey:               id,
			bootstrapapi.BootstrapTokenSecretKey:           secret,
			bootstrapapi.BootstrapTokenUsageAuthentication: "true",
			bootstrapapi.BootstrapTokenUsageSigningKey:     "true",
			bootstrapapi.BootstrapTokenExtraGroupsKey:      "system:bootstrappers:kubeadm:default-node-token",
		},
	}, metav1.CreateOptions{})
	return f, err
}

// joinScript prepares the kubelet as step 1 of the install guide says.
const joinScript = `#!/bin/sh
cat >/run/join.yaml <<'END'
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: %q, token: %q, caCertHashes: [%q]}
nodeRegistration:
  kubeletExtraArgs: [{name: cloud-provider, value: external}, {name: node-ip, value: %q}]
  taints: %s
END
exec kubeadm join --config /run/join.yaml
`

func (f *fixedNodes) userData(instance rack.Instance) (string, error) {
	taints, err := json.Marshal(instance.Fixed.Taints)
	nic := instance.NICs[0]
	nodeIPs := nic.IPv4.String()
	if nic.IPv6.IsValid() {
		nodeIPs += "," + nic.IPv6.String()
	}
	return fmt.Sprintf(joinScript, f.endpoint, f.token, f.caHash, nodeIPs, taints), err
}

// await waits for each Node and labels it. A kubelet may not give itself a role.
func (f *fixedNodes) await(ctx context.Context, r *rack.Rack, logDir string) error {
	for _, instance := range r.State().Instances {
		if instance.Fixed == nil {
			continue
		}
		labels, err := json.Marshal(corev1apply.Node(instance.Hostname).WithLabels(instance.Fixed.Labels))
		if err != nil {
			return err
		}
		err = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, joinTimeout, true, func(ctx context.Context) (bool, error) {
			if now, _ := r.Instance(instance.ID); now.State != rack.Running {
				return false, fmt.Errorf("it is %s", now.State)
			}
			_, err := f.kube.CoreV1().Nodes().Patch(ctx, instance.Hostname, types.MergePatchType, labels, metav1.PatchOptions{})
			return err == nil, nil
		})
		if err != nil {
			console, _ := r.Console(instance.ID)
			return fmt.Errorf("the fixed node %s did not join: %w. The end of %s:\n%s",
				instance.Name, err, consoleLog(logDir, instance), console[max(0, len(console)-2000):])
		}
	}
	return nil
}

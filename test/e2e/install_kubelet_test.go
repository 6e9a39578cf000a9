//go:build e2e

package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
)

const (
	providerProgram = "karpenter-provider-oxide"
	ccmProgram      = "oxide-cloud-controller-manager"
)

// kubelet runs the pods that use our image as processes, with the command, arguments, environment, files and
// ServiceAccount of their specs. With no containers it must change three things: mounted files lie under a directory
// of the pod's own, each port becomes a free one, and the ServiceAccount's token comes in a kubeconfig.
type kubelet struct {
	*sim
	root    string
	running map[string]*podProcess
	// jobOutput is by the name of the pod.
	jobOutput map[string]string
	// hostPorts is shared by the pods on the host's network.
	hostPorts portMap
}

type podProcess struct {
	*cluster.Process
	pod   corev1.Pod
	ports portMap
}

// portMap takes a port of the spec to the one in use.
type portMap map[string]int

func newKubelet(s *sim) *kubelet {
	s.apply(jobsWaitForTheirProgram)
	return &kubelet{sim: s, root: s.t.TempDir(), running: map[string]*podProcess{}, jobOutput: map[string]string{}, hostPorts: portMap{}}
}

// sync starts the pods that are scheduled, refreshes their files, and stops those that are gone.
func (k *kubelet) sync() {
	k.t.Helper()
	var list corev1.PodList
	k.must(k.Client.List(k.ctx, &list, client.HasLabels{"app.kubernetes.io/instance"}))
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return !isOursToRun(pod) || pod.Spec.RestartPolicy != corev1.RestartPolicyAlways
	})
	for _, pod := range pods {
		k.writeFiles(pod)
		if k.running[pod.Name] == nil {
			k.start(pod)
		}
	}
	for name, process := range k.running {
		if !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Name == name }) {
			process.Terminate()
			delete(k.running, name)
		}
	}
}

func isOursToRun(pod corev1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && strings.HasPrefix(pod.Spec.Containers[0].Image, testRegistry)
}

func (k *kubelet) start(pod corev1.Pod) {
	k.t.Helper()
	container := pod.Spec.Containers[0]
	program, err := k.Program(path.Base(container.Command[0]))
	k.must(err)
	kubeconfig, err := k.KubeconfigFor(k.ctx, pod.Namespace, pod.Spec.ServiceAccountName)
	k.must(err)

	p := &podProcess{pod: pod, ports: portMap{}}
	if pod.Spec.HostNetwork {
		p.ports = k.hostPorts
	}
	command := cluster.Command{Name: pod.Name, Path: program, Env: []string{"KUBECONFIG=" + kubeconfig}}
	for _, variable := range container.Env {
		command.Env = append(command.Env, variable.Name+"="+k.relocate(pod, k.valueOf(pod, variable)))
	}
	for _, arg := range slices.Concat(container.Command[1:], container.Args) {
		if flag, port, _ := strings.Cut(arg, "="); strings.HasSuffix(flag, "-port") {
			arg = fmt.Sprint(flag, "=", k.freePort(p.ports, port))
		}
		command.Args = append(command.Args, k.relocate(pod, arg))
	}
	if container.Name == ccmProgram {
		command.Args = append(command.Args, "--bind-address=127.0.0.1",
			"--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig)
	}
	p.Process, err = k.Run(command)
	k.must(err)
	k.running[pod.Name] = p
	k.t.Cleanup(func() {
		if k.t.Failed() {
			k.watching(p).showState()
		}
	})
	if pod.Spec.HostNetwork {
		// Another replica may answer the probes.
		k.eventually(pod.Name+" has bound the shared port", func() error { return want("serving", k.hasLogged(p, "Serving securely"), true) })
	}
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		k.eventually(pod.Name+" answers "+probe.HTTPGet.Path, func() error {
			_, err := p.get(probe.HTTPGet.Scheme, probe.HTTPGet.Port, probe.HTTPGet.Path, "")
			return err
		})
	}
}

// watching returns a view in which the harness checks one process.
func (k *kubelet) watching(p *podProcess) *sim {
	return &sim{Cluster: &cluster.Cluster{Provider: p.Process}, t: k.t}
}

// checkRoles cannot wait for the end of the test, because Helm removes a release's roles before its pods.
func (k *kubelet) checkRoles() {
	for _, p := range k.running {
		k.watching(p).wantNothingForbidden()
	}
}

func (k *kubelet) hasLogged(p *podProcess, text string) bool {
	return strings.Contains(strings.Join(k.logOf(p.Process), "\n"), text)
}

func (k *kubelet) freePort(ports portMap, port string) int {
	if ports[port] == 0 {
		free, err := cluster.FreePort()
		k.must(err)
		ports[port] = free
	}
	return ports[port]
}

func (k *kubelet) relocate(pod corev1.Pod, text string) string {
	mount := pod.Spec.Containers[0].VolumeMounts[0].MountPath
	return strings.ReplaceAll(text, mount, filepath.Join(k.root, pod.Name, mount))
}

func (k *kubelet) valueOf(pod corev1.Pod, variable corev1.EnvVar) string {
	switch from := variable.ValueFrom; {
	case from == nil:
		return variable.Value
	case from.SecretKeyRef != nil:
		return string(k.secretValue(pod.Namespace, from.SecretKeyRef.Name, from.SecretKeyRef.Key))
	case from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace":
		return pod.Namespace
	case from.ResourceFieldRef != nil && from.ResourceFieldRef.Resource == "limits.memory":
		return fmt.Sprint(pod.Spec.Containers[0].Resources.Limits.Memory().Value())
	}
	k.t.Fatalf("this kubelet cannot resolve %v", variable)
	return ""
}

func (k *kubelet) secretValue(namespace, name, key string) []byte {
	var secret corev1.Secret
	k.must(k.Client.Get(k.ctx, client.ObjectKey{Namespace: namespace, Name: name}, &secret))
	if len(secret.Data[key]) == 0 {
		k.t.Fatalf("the Secret %s has no key %s", name, key)
	}
	return secret.Data[key]
}

func (k *kubelet) writeFiles(pod corev1.Pod) {
	dir := k.relocate(pod, pod.Spec.Containers[0].VolumeMounts[0].MountPath)
	k.must(os.MkdirAll(dir, 0o700))
	for _, source := range pod.Spec.Volumes[0].Projected.Sources {
		if source.Secret == nil {
			k.t.Fatalf("this kubelet cannot mount %v", source)
		}
		for _, item := range source.Secret.Items {
			k.must(renameio.WriteFile(filepath.Join(dir, item.Path), k.secretValue(pod.Namespace, source.Secret.Name, item.Key), 0o600))
		}
	}
}

// podClient talks only to the test's own processes, on loopback. Like a kubelet, it checks no certificate.
var podClient = &http.Client{
	Timeout:   patience,
	Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
}

func (p *podProcess) get(scheme corev1.URIScheme, port intstr.IntOrString, path, token string) (string, error) {
	if p.ports[port.String()] == 0 {
		return "", fmt.Errorf("no argument of %s sets port %s", p.pod.Name, &port)
	}
	request, err := http.NewRequest(http.MethodGet, fmt.Sprintf("%s://127.0.0.1:%d%s", scheme, p.ports[port.String()], path), nil)
	if err != nil {
		return "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := podClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "", err
	}
	return string(body), want("status", response.StatusCode, http.StatusOK)
}

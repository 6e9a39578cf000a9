package guest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// flagValues is what a file gives for a program's flag: one value or a list.
type flagValues []string

func (v *flagValues) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*[]string)(v)) == nil {
		return nil
	}
	var single any
	err := json.Unmarshal(data, &single)
	*v = flagValues{fmt.Sprint(single)}
	return err
}

func (v flagValues) last() string {
	if len(v) == 0 {
		return ""
	}
	return v[len(v)-1]
}

// agent is rke2-agent or k3s-agent on a machine.
type agent struct {
	*machine
	program string
}

// settings reads config.yaml and then its drop-ins. A key that ends in + adds to a list; any other replaces it.
func (a agent) settings() (map[string]flagValues, error) {
	settings := map[string]flagValues{}
	for _, file := range a.list("/etc/rancher/" + a.program + "/config.yaml") {
		if !strings.HasSuffix(file, ".yaml") && !strings.HasSuffix(file, ".yml") {
			continue
		}
		var values map[string]flagValues
		if err := a.decode(file, &values); err != nil {
			return nil, err
		}
		for key, value := range values {
			if base, adds := strings.CutSuffix(key, "+"); adds {
				key, value = base, slices.Concat(settings[base], value)
			}
			settings[key] = value
		}
	}
	return settings, nil
}

func (a agent) joinRequest(kubelet *kubeletConfig) (*joinRequest, error) {
	settings, err := a.settings()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a.program, err)
	}
	request := &joinRequest{
		program: a.program, agent: true, server: settings["server"].last(), token: settings["token"].last(),
		group: "system:bootstrappers", kubelet: kubelet,
	}
	if request.server == "" || request.token == "" {
		return nil, fmt.Errorf("%s: an agent needs both server and token", a.program)
	}
	// The long form is K10<hash of the CA>::<bootstrap token, or user:password>.
	if pin, credentials, ok := strings.Cut(request.token, "::"); ok && strings.HasPrefix(pin, "K10") {
		request.pins, request.token = []string{pin}, credentials[strings.Index(credentials, ":")+1:]
	}

	kubelet.name = cmp.Or(settings["node-name"].last(), kubelet.name)
	kubelet.EvictionHard = map[string]string{"imagefs.available": "5%", "nodefs.available": "5%"}
	flags := []string{
		"node-labels=" + strings.Join(settings["node-label"], ","),
		"register-with-taints=" + strings.Join(settings["node-taint"], ","),
	}
	if err := kubelet.setFlags(append(flags, settings["kubelet-arg"]...)); err != nil {
		return nil, fmt.Errorf("kubelet: %w", err)
	}
	return request, nil
}

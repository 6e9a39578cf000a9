package guest

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/emersion/go-message"
	"mvdan.cc/sh/v3/syntax"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// userData is what cloud-init makes of all parts together.
type userData struct {
	cloudConfig
	scripts []string
}

type cloudConfig struct {
	Bootcmd    []shellLine `json:"bootcmd"`
	WriteFiles []writeFile `json:"write_files"`
	Runcmd     []shellLine `json:"runcmd"`
}

type writeFile struct {
	Path     string `json:"path"`
	Content  string `json:"content"`
	Encoding string `json:"encoding"`
	Append   bool   `json:"append"`
}

// shellLine is a string of shell, or a list of words that cloud-init quotes.
type shellLine string

func (l *shellLine) UnmarshalJSON(data []byte) error {
	var words []any
	if json.Unmarshal(data, &words) != nil {
		return json.Unmarshal(data, (*string)(l))
	}
	for _, word := range words {
		quoted, err := syntax.Quote(fmt.Sprint(word), syntax.LangBash)
		if err != nil {
			return err
		}
		*l += shellLine(quoted + " ")
	}
	return nil
}

func isMIME(text string) bool {
	return strings.Contains(strings.ToLower(text[:min(len(text), 4096)]), "mime-version:") && !strings.HasPrefix(text, "#")
}

func parseUserData(text string) (*userData, error) {
	data := &userData{}
	if !isMIME(text) {
		return data, data.add("", "", text)
	}
	entity, err := message.Read(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return data, entity.Walk(func(_ []int, part *message.Entity, err error) error {
		if err != nil || part.MultipartReader() != nil {
			return err
		}
		body, err := io.ReadAll(part.Body)
		if err != nil {
			return err
		}
		contentType, _, _ := part.Header.ContentType() // A part without a type is known by its first line.
		return data.add(contentType, cmp.Or(part.Header.Get("Merge-Type"), part.Header.Get("X-Merge-Type")), string(body))
	})
}

func (d *userData) add(contentType, mergeType, body string) error {
	switch {
	case contentType == "text/x-shellscript" || strings.HasPrefix(body, "#!"):
		d.scripts = append(d.scripts, body)
	case contentType == "text/cloud-config" || strings.HasPrefix(body, "#cloud-config"):
		var config cloudConfig
		if err := yaml.Unmarshal([]byte(body), &config); err != nil {
			// The parser's message could quote a secret.
			return errors.New("a cloud-config is not valid YAML, or has a value of the wrong type")
		}
		d.Bootcmd = merge(d.Bootcmd, config.Bootcmd, mergeType)
		d.WriteFiles = merge(d.WriteFiles, config.WriteFiles, mergeType)
		d.Runcmd = merge(d.Runcmd, config.Runcmd, mergeType)
	}
	return nil
}

// merge follows cloud-init, where by default a later part's list replaces an earlier one.
func merge[T any](earlier, later []T, mergeType string) []T {
	switch {
	case later == nil:
		return earlier
	case strings.Contains(mergeType, "list(prepend"):
		return slices.Concat(later, earlier)
	case strings.Contains(mergeType, "list(append"):
		return slices.Concat(earlier, later)
	}
	return later
}

// runCloudInit runs the steps in cloud-init's order, and then the units that they started.
func (m *machine) runCloudInit(ctx context.Context) error {
	data, err := parseUserData(m.instance.UserData)
	if err != nil {
		return fmt.Errorf("cloud-init: reading user data: %w", err)
	}
	m.runStep(ctx, "bootcmd", script(data.Bootcmd))
	for _, file := range data.WriteFiles {
		if file.Encoding == "b64" || file.Encoding == "base64" {
			content, err := base64.StdEncoding.DecodeString(file.Content)
			if err != nil {
				return fmt.Errorf("cloud-init: writing %s: %w", file.Path, err)
			}
			file.Content = string(content)
		}
		m.write(file.Path, file.Content, file.Append)
	}
	m.runPerBootScripts(ctx)
	for i, text := range data.scripts {
		if name := fmt.Sprintf("part-%03d", i+1); strings.HasPrefix(text, "#!") {
			m.runStep(ctx, name, text)
		} else {
			m.failStep(name, errors.New("exec format error: it has no #! line"))
		}
	}
	m.runStep(ctx, "runcmd", script(data.Runcmd))
	m.runUnits(ctx, m.startedUnits())
	return nil
}

func (m *machine) runPerBootScripts(ctx context.Context) {
	for _, name := range m.list("/var/lib/cloud/scripts/per-boot/") {
		text, _ := m.read(name)
		m.runStep(ctx, name, text)
	}
}

func (m *machine) runUnits(ctx context.Context, units []string) {
	for _, unit := range units {
		text, _ := m.read(unitDirectory + unit)
		for line := range strings.Lines(text) {
			if command, ok := strings.CutPrefix(line, "ExecStart="); ok {
				m.runStep(ctx, unit, command)
			}
		}
	}
}

func script(lines []shellLine) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(string(line) + "\n")
	}
	return text.String()
}

func (m *machine) readUserData(ctx context.Context) (*joinRequest, error) {
	if isTalos(m.instance.UserData) {
		return readTalos(m.instance)
	}
	if err := m.runCloudInit(ctx); err != nil {
		return nil, err
	}
	var kubeadmConfig string
	var kubeletDisk rack.Disk
	m.update(func() { kubeadmConfig, kubeletDisk = m.kubeadmConfig, m.mounts[m.kubeletMount] })
	kubelet := &kubeletConfig{name: m.instance.Hostname, disk: kubeletDisk}
	if kubeadmConfig != "" {
		return kubeadm{m}.joinRequest(kubeadmConfig, kubelet)
	}
	for _, program := range []string{"rke2", "k3s"} {
		if slices.Contains(m.startedUnits(), program+"-agent.service") {
			return agent{m, program}.joinRequest(kubelet)
		}
	}
	return nil, errors.New("cloud-init: finished without running `kubeadm join` or starting rke2-agent or k3s-agent")
}

// rebooted returns the machine in a later boot, once what runs in every boot has run. Only its files are left.
func (m *machine) rebooted(ctx context.Context, instance rack.Instance) *machine {
	next := newMachine(instance, m.console)
	next.files, next.enabledUnits, next.lenient = m.files, m.enabledUnits, m.lenient
	if data, err := parseUserData(instance.UserData); err == nil {
		next.runStep(ctx, "bootcmd", script(data.Bootcmd))
	}
	next.runPerBootScripts(ctx)
	next.runUnits(ctx, slices.Clone(next.enabledUnits))
	return next
}

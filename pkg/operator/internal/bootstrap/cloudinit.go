package bootstrap

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// The scripts are the same for every node. What differs reaches them in files and as arguments,
// so that no text of a user's is ever read as shell.
var (
	//go:embed scripts/join.sh
	joinPreamble string
	//go:embed scripts/karpenter-join.service
	joinUnit string
	//go:embed scripts/disks.sh
	diskFunctions string
	//go:embed scripts/name-disks.sh
	nameDisks string
)

const (
	configDirectory = "/etc/karpenter-oxide"
	joinUnitName    = "karpenter-join.service"
	// mergeFirst puts our list entries before the user's. By default one side's lists would be lost.
	mergeFirst = "list(prepend)+dict(no_replace,recurse_list)+str()"
	// stopOnError makes any failed command count. cloud-init itself looks only at the last.
	stopOnError = "set -e"
)

// distribution is what one family adds to the cloud-config.
type distribution struct {
	files []file
	// commands end the join script, and may use $provider_id.
	commands string
	// storage lists the directories in which the kubelet and the runtime keep their data.
	storage []string
}

type file struct {
	Path        string `json:"path"`
	Permissions string `json:"permissions"`
	Content     string `json:"content"`
}

// A command is a string of shell, or a list of words that cloud-init quotes.
type command any

type cloudConfig struct {
	SSHKeys  []string  `json:"ssh_authorized_keys,omitempty"`
	Bootcmd  []command `json:"bootcmd"`
	Files    []file    `json:"write_files"`
	Commands []command `json:"runcmd"`
}

func yamlFile(path string, value any) (file, error) {
	content, err := yaml.Marshal(value)
	return file{Path: path, Permissions: "0600", Content: string(content)}, err
}

// renderCloudInit joins from a unit that runs after cloud-init has finished. Only from there can it be seen
// whether all of the user's steps succeeded, whatever their kind.
func renderCloudInit(j join, d distribution) ([]byte, error) {
	parts, err := parseUserData(j.userData)
	if err != nil {
		return nil, invalid(ReasonInvalidUserData, "user data: %v", err)
	}
	mounts, err := diskCommands(j.disks, append([]string{"/var/lib/kubelet", "/var/log/pods"}, d.storage...))
	if err != nil {
		return nil, err
	}
	if j.volumes {
		mounts = slices.Insert(mounts, 0, command(nameDisks))
	}
	config, err := yaml.Marshal(cloudConfig{
		SSHKeys: j.sshKeys,
		Bootcmd: append([]command{stopOnError}, mounts...),
		Files: append(d.files,
			file{Path: configDirectory + "/join.sh", Permissions: "0700", Content: joinPreamble + d.commands},
			file{Path: "/etc/systemd/system/" + joinUnitName, Permissions: "0644", Content: joinUnit},
		),
		Commands: []command{
			stopOnError,
			[]string{"systemctl", "daemon-reload"},
			[]string{"systemctl", "start", "--no-block", joinUnitName},
		},
	})
	if err != nil {
		return nil, err
	}
	ours := fmt.Appendf(nil, "#cloud-config\n%s", config)
	if len(parts) == 0 {
		return ours, nil
	}
	return writeMIME(append(parts, part{contentType: typeCloudConfig, mergeType: mergeFirst, body: ours}))
}

// diskCommands run early in every boot, because a local disk can come back blank.
func diskCommands(disks []disk, storage []string) ([]command, error) {
	if len(disks) == 0 {
		return nil, nil
	}
	commands := []command{diskFunctions}
	for _, d := range disks {
		commands = append(commands, []string{"mount_disk", d.Serial, d.Filesystem, d.MountPath})
	}
	i := slices.IndexFunc(disks, func(d disk) bool { return d.KubeletStorage })
	if i < 0 {
		return commands, nil
	}
	return append(commands, append([]string{"move_to_disk", disks[i].MountPath}, storage...)), checkApart(disks, storage)
}

// checkApart refuses a disk that the move of the kubelet's storage would hide, or copy into itself.
func checkApart(disks []disk, storage []string) error {
	for _, d := range disks {
		for _, directory := range storage {
			if strings.HasPrefix(d.MountPath+"/", directory+"/") || strings.HasPrefix(directory, d.MountPath+"/") {
				return invalid(ReasonInvalidSettings,
					"the mountPath of the data disk %s overlaps %s, which kubeletStorage already mounts: remove or change the mountPath", d.Name, directory)
			}
		}
	}
	return nil
}

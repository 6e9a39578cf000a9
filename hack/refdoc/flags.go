package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"

	"sigs.k8s.io/karpenter/pkg/operator/options"
)

const (
	providerName = "karpenter-provider-oxide"
	ccmName      = "oxide-cloud-controller-manager"
)

const environment = "## Environment\n\nBoth programs read these. The charts set them from the Secret and from `oxide`."

var variables = [][]string{
	{"`OXIDE_HOST`", "The silo's host name or URL."},
	{"`OXIDE_TOKEN`", "The API token."},
	{"`OXIDE_TOKEN_FILE`", "A file that holds the token, in place of `OXIDE_TOKEN`. A change needs no restart."},
	{"`OXIDE_PROFILE`", "A login of the Oxide CLI, in place of the host and the token."},
	{"`OXIDE_PROJECT`", "The project's name or ID."},
	{"`OXIDE_CA_FILE`", "PEM certificates to trust beside the system's."},
	{"`OXIDE_CLUSTER_ID`", "Marks what this cluster owns. The default is the UID of `kube-system`."},
	{"`OXIDE_REGION`, `OXIDE_ZONE`", "The topology labels of Nodes. The default is the silo's name."},
	{"`POD_NAMESPACE`", "Where the provider reads the Secrets that NodeClasses name, and the CCM puts placeholder pods."},
}

// The provider prints its help with package flag, and the CCM with pflag, in sections.
var (
	providerFlag = regexp.MustCompile(`(?m)^  -(\S+).*\n\s+(.*?)(?: \(default (.*)\))?$`)
	ccmSection   = regexp.MustCompile(`(?m)^(?:Oxide|Load balancer) flags:\n\n(?: .*\n)+`)
	ccmFlag      = regexp.MustCompile(`(?m)^ +--(\S+)(?: \S+)?  +(.*?)(?: \(default (.*)\))?$`)
)

func writeFlags(p *page) error {
	providerHelp, err := help(providerName)
	if err != nil {
		return err
	}
	ccmHelp, err := help(ccmName)
	if err != nil {
		return err
	}
	karpenters := &options.FlagSet{FlagSet: flag.NewFlagSet("", flag.ContinueOnError)}
	new(options.Options).AddFlags(karpenters)
	var providerRows, ccmRows [][]string
	for _, match := range providerFlag.FindAllStringSubmatch(providerHelp, -1) {
		if karpenters.Lookup(match[1]) == nil {
			providerRows = append(providerRows, flagRow(match))
		}
	}
	for _, section := range ccmSection.FindAllString(ccmHelp, -1) {
		for _, match := range ccmFlag.FindAllStringSubmatch(section, -1) {
			ccmRows = append(ccmRows, flagRow(match))
		}
	}
	if len(providerRows) == 0 || len(ccmRows) == 0 {
		return fmt.Errorf("found %d flags in the provider's help and %d in the CCM's", len(providerRows), len(ccmRows))
	}
	p.text("# Flags")
	p.text("Set a flag in a chart under `flags`, without its dashes: `flags: {quota-reserve: 10%}`. An unknown one fails the render.")
	p.text("## " + providerName + "\n\nIt also takes all of Karpenter's flags, which `--help` lists. " +
		"As `" + providerName + " apply-crds` it installs the CRDs and exits, which is what the chart's hook runs.")
	p.table(providerRows, "Flag", "Default", "Meaning")
	p.text("## " + ccmName + "\n\nIt also takes the flags of every cloud controller manager, which `--help` lists.")
	p.table(ccmRows, "Flag", "Default", "Meaning")
	p.text(environment)
	p.table(variables, "Variable", "Meaning")
	return nil
}

func flagRow(match []string) []string {
	return []string{code("--" + match[1]), code(strings.Trim(match[3], `"[]`)), match[2]}
}

// helps spares a second link of each program.
var helps = map[string]string{}

// help runs the program with no environment, from which some flags would take their defaults.
func help(program string) (string, error) {
	if text := helps[program]; text != "" {
		return text, nil
	}
	cmd := exec.Command("go", "run", "-exec", "env -i", "./cmd/"+program, "--help")
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	helps[program] = string(output)
	return helps[program], err
}

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/sets"
	ccmoptions "k8s.io/cloud-provider/options"
	"k8s.io/component-base/featuregate"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/yaml"
)

var (
	anyCCMFlag = regexp.MustCompile(`(?m)^ {2}(?:-\w,| {3}) --([-\w]+)`)
	ccmGate    = regexp.MustCompile(`(?m)^ +(\w+)=true\|false \(`)
)

// writeChartFlags gives each chart the flags and gates of its program, so that it can refuse others when it renders.
func writeChartFlags() error {
	providerHelp, err := help(providerName)
	if err != nil {
		return err
	}
	providerGates := sets.New[string]()
	for _, gate := range options.KarpenterFeatureGates {
		providerGates.Insert(gate.Name)
	}
	if err := writeFlagsFile(providerName, captures(providerFlag, providerHelp), providerGates); err != nil {
		return err
	}

	ccmHelp, err := help(ccmName)
	if err != nil {
		return err
	}
	stock, err := ccmoptions.NewCloudControllerManagerOptions()
	if err != nil {
		return err
	}
	// The library's deprecated flags and its graduated gates still work, though the help leaves them out.
	flags, gates := captures(anyCCMFlag, ccmHelp), captures(ccmGate, ccmHelp)
	for _, set := range stock.Flags(nil, nil, nil, nil, nil).FlagSets {
		set.VisitAll(func(flag *pflag.Flag) {
			flags.Insert(flag.Name)
			if known, ok := flag.Value.(featuregate.MutableFeatureGate); ok {
				for gate := range known.GetAll() {
					gates.Insert(string(gate))
				}
			}
		})
	}
	return writeFlagsFile(ccmName, flags, gates)
}

func captures(pattern *regexp.Regexp, text string) sets.Set[string] {
	found := sets.New[string]()
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found.Insert(match[1])
	}
	return found
}

func writeFlagsFile(chart string, flags, gates sets.Set[string]) error {
	if !flags.Has("oxide-qps") || len(gates) == 0 {
		return fmt.Errorf("found only %d flags and %d gates of %s", len(flags), len(gates), chart)
	}
	// With these the program would print something and exit.
	flags.Delete("help", "version")
	text, err := yaml.Marshal(map[string][]string{"flags": sets.List(flags), "featureGates": sets.List(gates)})
	if err != nil {
		return err
	}
	const header = "# Generated from the program by hack/refdoc. DO NOT EDIT.\n"
	return os.WriteFile(filepath.Join("charts", chart, "files", "flags.yaml"), append([]byte(header), text...), 0o644)
}

package main

import (
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"
)

// writeSBOM lists, in CycloneDX, the modules that Go recorded in each program. That is what was linked, which is
// less than go.mod names and differs between platforms.
func writeSBOM(out io.Writer, version string, programs []string) error {
	root := cdx.Component{BOMRef: project, Type: cdx.ComponentTypeApplication, Name: project, Version: version}
	components, dependsOn := map[string]cdx.Component{}, map[string][]string{}
	for _, path := range programs {
		program, modules, err := readProgram(path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		components[program.BOMRef] = program
		dependsOn[root.BOMRef] = append(dependsOn[root.BOMRef], program.BOMRef)
		for _, module := range modules {
			components[module.BOMRef] = module
			dependsOn[program.BOMRef] = append(dependsOn[program.BOMRef], module.BOMRef)
		}
	}
	bom := cdx.NewBOM()
	bom.Metadata, bom.Components, bom.Dependencies = &cdx.Metadata{Component: &root}, &[]cdx.Component{}, &[]cdx.Dependency{}
	for _, ref := range slices.Sorted(maps.Keys(components)) {
		*bom.Components = append(*bom.Components, components[ref])
	}
	for _, ref := range slices.Sorted(maps.Keys(dependsOn)) {
		// One program may be in both the image and an archive.
		needs := slices.Compact(slices.Sorted(slices.Values(dependsOn[ref])))
		*bom.Dependencies = append(*bom.Dependencies, cdx.Dependency{Ref: ref, Dependencies: &needs})
	}
	return cdx.NewBOMEncoder(out, cdx.BOMFileFormatJSON).SetPretty(true).Encode(bom)
}

func readProgram(path string) (program cdx.Component, modules []cdx.Component, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return program, nil, err
	}
	hash := fmt.Sprintf("%x", sha256.Sum256(content))
	program = cdx.Component{
		BOMRef: filepath.Base(path) + "@sha256:" + hash, Type: cdx.ComponentTypeApplication, Name: filepath.Base(path),
		Hashes: &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: hash}},
	}
	info, err := buildinfo.Read(bytes.NewReader(content))
	if err != nil {
		// So it is with conda-forge's builds of Kubernetes, which the full archive may hold.
		program.Description = "Its modules are unknown: it has no Go build information that can be read."
		return program, nil, nil //nolint:nilerr // The SBOM says so.
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	program.Description = fmt.Sprintf("%s for %s/%s", info.Path, settings["GOOS"], settings["GOARCH"])
	// Scanners know the standard library by this name.
	modules = []cdx.Component{library(&debug.Module{Path: "stdlib", Version: strings.TrimPrefix(info.GoVersion, "go")})}
	for _, module := range info.Deps {
		modules = append(modules, library(module))
	}
	return program, modules, nil
}

func library(module *debug.Module) cdx.Component {
	if module.Replace != nil {
		module = module.Replace
	}
	purl := "pkg:golang/" + module.Path + "@" + strings.ReplaceAll(module.Version, "+", "%2B")
	return cdx.Component{BOMRef: purl, Type: cdx.ComponentTypeLibrary, Name: module.Path, Version: module.Version, PackageURL: purl}
}

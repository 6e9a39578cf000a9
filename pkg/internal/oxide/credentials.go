package oxide

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/textfile"
)

const credentialsFile = "credentials.toml"

// Profile is one login of the Oxide CLI.
type Profile struct {
	Name  string `toml:"-"`
	Host  string `toml:"host"`
	Token Token  `toml:"token"`
}

// DefaultConfigDir is where the Oxide CLI keeps its logins, on every system.
func DefaultConfigDir() (string, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(home, ".config", "oxide"), nil
}

// LoadProfile reads a login from dir. With no name it takes the default profile, or else the only one.
func LoadProfile(dir, name string) (Profile, error) {
	path := filepath.Join(dir, credentialsFile)
	profiles, err := readProfiles(path)
	if err != nil {
		return Profile{}, err
	}
	names := slices.Sorted(maps.Keys(profiles))
	if len(names) == 0 {
		return Profile{}, fmt.Errorf("%s has no profile: run `oxide auth login`", path)
	}
	if name == "" {
		if name, err = defaultProfile(dir, names); err != nil {
			return Profile{}, err
		}
	}
	profile, found := profiles[name]
	if !found {
		return Profile{}, fmt.Errorf("%s has no profile %q; it has %s", path, name, strings.Join(names, ", "))
	}
	profile.Host = strings.TrimSpace(profile.Host)
	if profile.Host == "" || profile.Token == "" {
		return Profile{}, fmt.Errorf("profile %q in %s needs both a host and a token", name, path)
	}
	profile.Name = name
	return profile, nil
}

// ProfileNames lists the logins in dir.
func ProfileNames(dir string) ([]string, error) {
	profiles, err := readProfiles(filepath.Join(dir, credentialsFile))
	return slices.Sorted(maps.Keys(profiles)), err
}

func readProfiles(path string) (map[string]Profile, error) {
	credentials, err := readTOML[struct {
		Profiles map[string]Profile `toml:"profile"`
	}](path)
	return credentials.Profiles, err
}

func defaultProfile(dir string, names []string) (string, error) {
	config, err := readTOML[struct {
		Default string `toml:"default-profile"`
	}](filepath.Join(dir, "config.toml"))
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", err
	case config.Default != "":
		return config.Default, nil
	case len(names) == 1:
		return names[0], nil
	}
	return "", fmt.Errorf("there are several profiles and no default: set OXIDE_PROFILE, or pass --profile, to one of %s", strings.Join(names, ", "))
}

func readTOML[T any](path string) (T, error) {
	var value T
	text, err := textfile.Read(path)
	if err != nil {
		return value, err
	}
	err = toml.Unmarshal(text, &value)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return value, fmt.Errorf("%s:%d: %w", path, line, err)
	}
	if err != nil {
		return value, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

package oxide_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const labProfile = "[profile.lab]\nhost = \"https://lab.example\"\ntoken = \"oxide-token-abc\"\nuser = \"someone\"\n"

func loadProfile(t *testing.T, credentials, config, name string) (oxide.Profile, error) {
	t.Helper()
	dir := t.TempDir()
	for file, text := range map[string]string{"credentials.toml": credentials, "config.toml": config} {
		if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return oxide.LoadProfile(dir, name)
}

func TestALoginReadsTheSameHoweverItWasSaved(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(labProfile)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":                labProfile,
		"CRLF and a BOM":       "\ufeff" + strings.ReplaceAll(labProfile, "\n", "\r\n"),
		"UTF-16":               utf16,
		"comments, other keys": "# Work.\n" + labProfile + "made = 2026-01-02T03:04:05Z # by hand",
		"inline, with spaces":  `profile = {lab = {host = ' https://lab.example ', token = 'oxide-token-abc'}}`,
	} {
		want := oxide.Profile{Name: "lab", Host: "https://lab.example", Token: "oxide-token-abc"}
		if got, err := loadProfile(t, text, "", ""); err != nil || got != want {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestABrokenLoginIsNamedWithoutShowingTheToken(t *testing.T) {
	for _, test := range []struct{ credentials, config, want string }{
		{"", "", "has no profile: run `oxide auth login`"},
		{labProfile, `default-profile = "gone"`, `has no profile "gone"; it has lab`},
		{labProfile, "default-profile = lab", "config.toml:1:"},
		{labProfile + "[profile.prod]\n", "", "several profiles and no default"},
		{"[profile.lab]\ntoken = \"oxide-token-abc\"\n", "", "needs both a host and a token"},
		{"[profile.lab]\ntoken = oxide-token-abc\n", "", "credentials.toml:2:"},
		{labProfile + labProfile, "", "lab already exists"},
	} {
		_, err := loadProfile(t, test.credentials, test.config, "")
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "token-abc") {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

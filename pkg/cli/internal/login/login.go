// Package login finds the user's Oxide credentials, and says what to do when the rack will not take them.
//
// They may come from flags, from variables or from the Oxide CLI's login, and a user may have several racks. A profile's
// host and token are taken as a pair, so that its token never goes to a host named somewhere else.
package login

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Flags are the ways to name a rack and a project. Each beats its environment variable.
type Flags struct {
	Profile, ConfigDir, Host, TokenFile, Project, CAFile string
}

// AddTo registers the flags.
func (f *Flags) AddTo(flags *pflag.FlagSet) {
	flags.StringVar(&f.Project, "project", "", "Oxide project, by name or ID (default $OXIDE_PROJECT, or the one that the controllers use)")
	flags.StringVar(&f.Profile, "profile", "", "Login of the Oxide CLI to use (default $OXIDE_PROFILE, or the CLI's default)")
	flags.StringVar(&f.ConfigDir, "config-dir", "", "Directory with the Oxide CLI's credentials.toml (default ~/.config/oxide)")
	flags.StringVar(&f.Host, "host", "", "URL of the silo, in place of a profile (default $OXIDE_HOST)")
	flags.StringVar(&f.TokenFile, "token-file", "", "File with an Oxide token, in place of a profile (default $OXIDE_TOKEN_FILE, or $OXIDE_TOKEN)")
	flags.StringVar(&f.CAFile, "ca-file", "", "PEM certificates of the rack's private CA (default $OXIDE_CA_FILE)")
}

// Dir is where the Oxide CLI's logins are.
func (f Flags) Dir() (string, error) {
	if f.ConfigDir != "" {
		return f.ConfigDir, nil
	}
	return oxide.DefaultConfigDir()
}

// Login is a rack, a token and, unless it is still to be found, a project.
type Login struct {
	oxide.Config
	// Source says where the token came from.
	Source string
}

// Resolve picks the credentials. A host and a token are never half from a profile and half from elsewhere,
// which would send a token to a rack that it was not made for.
func (f Flags) Resolve() (Login, error) {
	login := Login{Config: oxide.Config{
		Host: cmp.Or(f.Host, env("OXIDE_HOST")), Token: oxide.Token(env("OXIDE_TOKEN")), TokenFile: cmp.Or(f.TokenFile, env("OXIDE_TOKEN_FILE")),
		Project: cmp.Or(f.Project, env("OXIDE_PROJECT")), CAFile: cmp.Or(f.CAFile, env("OXIDE_CA_FILE")),
		Region: env("OXIDE_REGION"), Zone: env("OXIDE_ZONE"),
	}}
	login.Source = cmp.Or(login.TokenFile, "OXIDE_TOKEN")
	byFlags, hasToken := f.Host != "" || f.TokenFile != "", login.Token != "" || login.TokenFile != ""
	switch profile := cmp.Or(f.Profile, env("OXIDE_PROFILE")); {
	case !byFlags && (profile != "" || f.ConfigDir != "" || (login.Host == "" && !hasToken)):
		return f.withProfile(login, profile)
	case login.Host == "":
		return Login{}, errors.New("there is a token but no host: pass --host or set OXIDE_HOST, or pass --profile")
	case !hasToken:
		return Login{}, errors.New("there is a host but no token: pass --token-file or set OXIDE_TOKEN, or pass --profile")
	}
	return login, nil
}

// ErrNoLogin means that the user has no credentials at all, as opposed to wrong ones.
var ErrNoLogin = errors.New("no Oxide login")

func (f Flags) withProfile(login Login, name string) (Login, error) {
	dir, err := f.Dir()
	if err != nil {
		return Login{}, err
	}
	profile, err := oxide.LoadProfile(dir, name)
	if errors.Is(err, fs.ErrNotExist) {
		return Login{}, fmt.Errorf("%w in %s: run `oxide auth login --host URL`, or set OXIDE_HOST and OXIDE_TOKEN", ErrNoLogin, dir)
	}
	if err != nil {
		return Login{}, err
	}
	login.Host, login.Token, login.TokenFile, login.Source = profile.Host, profile.Token, "", "profile "+profile.Name
	return login, nil
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// Failure is a reason why the rack cannot be used, and the way out.
type Failure struct {
	// Subject is what is at fault: rack, api-version, token or project.
	Subject, Problem, Fix string
}

func (f *Failure) Error() string { return f.Problem + ". " + f.Fix }

// Connect returns a client that the rack has accepted. Trouble with the rack, the token or the project is a *Failure.
func (l Login) Connect(ctx context.Context, options ...oxide.Option) (*oxide.Client, oxide.Identity, error) {
	if l.Project == "" {
		return nil, oxide.Identity{}, &Failure{"project", "no project is named", "Pass --project, or set OXIDE_PROJECT."}
	}
	rack, err := oxide.New(l.Config, options...)
	if err != nil {
		return nil, oxide.Identity{}, err
	}
	identity, err := rack.Identity(ctx)
	if err != nil {
		return nil, oxide.Identity{}, cmp.Or(ctx.Err(), l.diagnose(rack, err))
	}
	return rack, identity, nil
}

func (l Login) diagnose(rack *oxide.Client, err error) error {
	e, ok := errors.AsType[*oxide.Error](err)
	if !ok {
		return err
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &Failure{"rack", fmt.Sprintf("the certificate of %s is not trusted (%v)", rack.Host(), untrusted.Err), "Check the host, or pass the rack's CA with --ca-file."}
	}
	switch {
	case strings.Contains(e.Message, "does not support this API version"):
		return &Failure{"api-version", fmt.Sprintf("%s does not serve API version %s", rack.Host(), oxide.APIVersion), "Ask the rack's operator to update it to release 20 or later."}
	case e.Status == http.StatusUnauthorized:
		return &Failure{
			"token", fmt.Sprintf("%s refuses the token from %s, which is expired, revoked or made for another silo", rack.Host(), l.Source),
			fmt.Sprintf("Get a new one with `oxide auth login --host %s`.", rack.Host()),
		}
	case e.Operation == "project_view" && e.Class != oxide.RetryLater:
		return &Failure{"project", fmt.Sprintf("project %q does not exist, or the token from %s may not read it", l.Project, l.Source), "See `oxide project list`, and the project's Access page in the web console."}
	case rack.Misconfiguration(err) != nil:
		return &Failure{"rack", fmt.Sprintf("%s is not an Oxide silo (%v)", rack.Host(), err), "Use the URL of the silo's web console."}
	}
	return &Failure{"rack", fmt.Sprintf("%s does not answer (%v)", rack.Host(), err), "Check the host, your VPN and any proxy, and whether the rack is being updated."}
}

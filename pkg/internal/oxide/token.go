package oxide

import (
	"errors"
	"fmt"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/textfile"
)

// Token is an API token. It prints and marshals as a placeholder; convert it to a string for the value.
type Token string

const redacted = "[redacted]"

func (Token) String() string               { return redacted }
func (Token) GoString() string             { return redacted }
func (Token) MarshalText() ([]byte, error) { return []byte(redacted), nil }

func (c Config) tokenSource() string {
	if c.TokenFile != "" {
		return "OXIDE_TOKEN_FILE " + c.TokenFile
	}
	return "OXIDE_TOKEN"
}

// token returns the token as it is now.
func (c Config) token() (Token, error) {
	value := string(c.Token)
	if c.TokenFile != "" {
		text, err := textfile.Read(c.TokenFile)
		if err != nil {
			return "", fmt.Errorf("OXIDE_TOKEN_FILE: %w", err)
		}
		value = string(text)
	} else if value == "" {
		return "", errors.New("neither OXIDE_TOKEN nor OXIDE_TOKEN_FILE is set")
	}
	value = strings.TrimSpace(value)
	if value == "" || strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold one token and nothing else", c.tokenSource())
	}
	return Token(value), nil
}

// Token returns the token that the next request will carry.
func (c *Client) Token() (Token, error) { return c.config.token() }

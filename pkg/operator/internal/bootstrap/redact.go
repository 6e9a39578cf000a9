package bootstrap

import "regexp"

const redacted = "[redacted]"

// secretPatterns are applied in order. Whatever a pattern's first group matches is kept.
var secretPatterns = []*regexp.Regexp{
	// A private key, even if the console's tail cuts off its end.
	regexp.MustCompile(`(?s)()-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----.*?(?:-----END [A-Z0-9 ]*PRIVATE KEY-----|\z)`),
	// RKE2 and K3s tokens.
	regexp.MustCompile(`()K10[0-9a-f]{64}::\S+`),
	// Bootstrap tokens, which are also what Talos uses.
	regexp.MustCompile(`()\b[a-z0-9]{6}\.[a-z0-9]{16}\b`),
	regexp.MustCompile(`()\boxide-token-\w+`),
	regexp.MustCompile(`()\beyJ[\w-]+\.[\w-]+\.[\w-]*`),
	regexp.MustCompile(`(://)[^\s/:@]*:[^\s/]+@`),
	regexp.MustCompile(`(?i)(\bbearer +|authorization: *\w+ +)\S+`),
	regexp.MustCompile(`(?i)((?:token|secret|passw(?:or)?d|passphrase|credentials?|[_-]key|apikey|key-data)["']?[ \t]*[=:][ \t]*)(?:"[^"\n]*"|'[^'\n]*'|\S+)`),
	regexp.MustCompile(`(?i)(--[\w-]*(?:token|secret|password|key) +)[^\s-]\S*`),
	// Long base64: encoded keys, and the body of a key whose first line was cut off.
	regexp.MustCompile(`()[A-Za-z0-9+/]{64,}={0,2}`),
}

// Redact removes from console text our join tokens, and whatever else looks like a credential.
// It goes by form alone, so it also works once a token's Secret is gone.
func Redact(text string) string {
	for _, pattern := range secretPatterns {
		text = pattern.ReplaceAllString(text, "${1}"+redacted)
	}
	return text
}

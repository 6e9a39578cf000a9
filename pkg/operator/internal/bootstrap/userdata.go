package bootstrap

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"regexp"
	"slices"
	"strings"

	"github.com/emersion/go-message"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	typeCloudConfig = "text/cloud-config"
	typeScript      = "text/x-shellscript"
	typeGzip        = "application/x-gzip"
)

// part is one piece of user data, as cloud-init takes it.
type part struct {
	contentType string
	filename    string
	mergeType   string
	body        []byte
}

// textTypes are the kinds of part that cloud-init acts on, with the first line by which it knows each.
// Longer prefixes come before those that they start with.
var textTypes = []struct{ contentType, prefix string }{
	{"text/cloud-config-archive", "#cloud-config-archive"},
	{"text/cloud-config-jsonp", "#cloud-config-jsonp"},
	{typeCloudConfig, "#cloud-config"},
	{typeScript, "#!"},
	{"text/cloud-boothook", "#cloud-boothook"},
	{"text/jinja2", "## template: jinja"},
	{"text/x-include-once-url", "#include-once"},
	{"text/x-include-url", "#include"},
	{"text/part-handler", "#part-handler"},
}

var mimeHeader = regexp.MustCompile(`(?im)^(content-type|mime-version):`)

// parseUserData splits the user's own data into parts, and refuses what cloud-init would skip or choke on.
func parseUserData(data []byte) ([]part, error) {
	text := cleanText(data)
	if len(text) == 0 {
		return nil, nil
	}
	header, _, _ := bytes.Cut(text, []byte("\n\n"))
	if text[0] == '#' || !mimeHeader.Match(header) {
		only, err := checkPart(part{body: text})
		return []part{only}, err
	}
	return parseMIME(text)
}

// cleanText undoes what editors do: a byte order mark, UTF-16, CRLF and leading blank lines.
func cleanText(data []byte) []byte {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		text = data
	}
	return bytes.TrimLeft(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), " \t\n")
}

// parseMIME words its own errors, because the library's quote the input.
func parseMIME(text []byte) ([]part, error) {
	root, err := message.Read(bytes.NewReader(text))
	if err != nil {
		return nil, errors.New("the MIME header is malformed, or names an unknown encoding or a charset other than UTF-8")
	}
	var parts []part
	var refusal error
	err = root.Walk(func(_ []int, entity *message.Entity, err error) error {
		if err != nil || entity.MultipartReader() != nil {
			return err
		}
		found, err := readPart(entity)
		if err != nil {
			return err
		}
		found, refusal = checkPart(found)
		if refusal == nil {
			parts = append(parts, found)
		}
		return refusal
	})
	switch {
	case refusal != nil:
		return nil, fmt.Errorf("MIME part %d: %w", len(parts)+1, refusal)
	case err != nil || len(parts) == 0:
		return nil, fmt.Errorf("MIME part %d cannot be read: check its headers, its encoding and the closing boundary", len(parts)+1)
	}
	return parts, nil
}

func readPart(entity *message.Entity) (part, error) {
	contentType, _, err := entity.Header.ContentType()
	if err != nil {
		return part{}, err
	}
	body, err := io.ReadAll(entity.Body)
	_, disposition, _ := mime.ParseMediaType(entity.Header.Get("Content-Disposition"))
	mergeType := entity.Header.Get("Merge-Type")
	if mergeType == "" {
		mergeType = entity.Header.Get("X-Merge-Type")
	}
	return part{contentType: contentType, filename: disposition["filename"], mergeType: mergeType, body: body}, err
}

// checkPart settles a part's type and cleans its text.
func checkPart(p part) (part, error) {
	if p.contentType == typeGzip || p.contentType == "application/gzip" {
		return p, nil
	}
	p.body = cleanText(p.body)
	sniffed := typeOf(p.body)
	// cloud-init goes by the first line for these types, whatever the header says.
	if slices.Contains([]string{"", "text/plain", "text/x-not-multipart", typeScript}, p.contentType) {
		p.contentType = sniffed
	}
	switch {
	case p.contentType == "":
		return p, errors.New("it must start with #cloud-config, with #! or with a MIME header")
	case p.contentType == typeCloudConfig:
		return p, checkCloudConfig(p.body)
	case strings.HasPrefix(p.contentType, typeScript+"-per-") && sniffed != typeScript:
		return p, errors.New("a script must start with a #! line")
	case !knownType(p.contentType):
		return p, errors.New("cloud-init does not know its content type")
	}
	return p, nil
}

func typeOf(body []byte) string {
	for _, known := range textTypes {
		if bytes.HasPrefix(body, []byte(known.prefix)) {
			return known.contentType
		}
	}
	return ""
}

func knownType(contentType string) bool {
	for _, known := range textTypes {
		if known.contentType == contentType {
			return true
		}
	}
	return slices.Contains([]string{typeScript + "-per-boot", typeScript + "-per-instance", typeScript + "-per-once"}, contentType)
}

func checkCloudConfig(body []byte) error {
	documents, err := yamlDocuments(body)
	switch {
	case err != nil:
		return fmt.Errorf("the cloud-config %w", err)
	case len(documents) == 0:
		return nil
	case len(documents) > 1:
		return errors.New("the cloud-config holds several YAML documents, and cloud-init reads only one: use MIME parts")
	}
	config := map[string]*yaml.Node{}
	if fault := readMapping(documents[0], config, map[*yaml.Node]bool{}); fault != nil {
		return fmt.Errorf("the cloud-config must be a mapping with no repeated key (line %d)", fault.Line)
	}
	// cloud-init would drop our entries if it had to merge them into anything but a list.
	for _, key := range []string{"bootcmd", "runcmd", "ssh_authorized_keys", "write_files"} {
		if value, found := config[key]; found && cmp.Or(value.Alias, value).Kind != yaml.SequenceNode {
			return fmt.Errorf("%s in the cloud-config must be a list (line %d)", key, value.Line)
		}
	}
	if _, found := config["power_state"]; found {
		return errors.New("power_state in the cloud-config would interrupt the join: put what needs a reboot in the image")
	}
	return nil
}

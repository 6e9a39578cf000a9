package bootstrap

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const (
	userScript = "#!/bin/bash\necho café\n"
	userConfig = "#cloud-config\nruncmd: [date]\nwrite_files: [{path: /etc/motd}]\n"
	mimeType   = "Content-Type: multipart/mixed; boundary=\"//\"\n"
	mimeBody   = "\n--//\nContent-Type: text/x-shellscript; charset=\"utf-8\"\n\n" + userScript +
		"\n--//\nContent-Type: text/cloud-config\n\n" + userConfig + "\n--//--\n"
)

type readPartResult struct{ Type, Disposition, Merge, Body string }

// renderParts renders with the user's data, and splits the result with the standard library.
func renderParts(t *testing.T, userData string) []readPartResult {
	t.Helper()
	j := fullJoin(t, v1alpha1.FamilyKubeadm)
	j.userData = []byte(userData)
	message, err := mail.ReadMessage(bytes.NewReader(mustRender(t, v1alpha1.FamilyKubeadm, j)))
	check(t, err)
	_, parameters, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	check(t, err)
	var parts []readPartResult
	for reader := multipart.NewReader(message.Body, parameters["boundary"]); ; {
		p, err := reader.NextPart()
		if errors.Is(err, io.EOF) {
			return parts
		}
		check(t, err)
		var content io.Reader = p
		if p.Header.Get("Content-Transfer-Encoding") == "base64" {
			content = base64.NewDecoder(base64.StdEncoding, p)
		}
		body, err := io.ReadAll(content)
		check(t, err)
		parts = append(parts, readPartResult{p.Header.Get("Content-Type"), p.Header.Get("Content-Disposition"), p.Header.Get("Merge-Type"), string(body)})
	}
}

func TestUsersStepsAndOurJoinBothSurvive(t *testing.T) {
	script, config := readPartResult{Type: typeScript, Body: userScript}, readPartResult{Type: typeCloudConfig, Body: userConfig}
	ours := readPartResult{Type: typeCloudConfig, Merge: mergeFirst, Body: string(golden(t, v1alpha1.FamilyKubeadm))}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(userScript)
	check(t, err)
	for name, test := range map[string]struct {
		userData string
		want     []readPartResult
	}{
		"a script":                       {userScript, []readPartResult{script}},
		"a script after blank lines":     {"\n\n" + userScript, []readPartResult{script}},
		"a script in UTF-16":             {utf16, []readPartResult{script}},
		"a cloud-config with own runcmd": {userConfig, []readPartResult{config}},
		"MIME, version first":            {"MIME-Version: 1.0\n" + mimeType + mimeBody, []readPartResult{script, config}},
		"MIME, type first":               {mimeType + "MIME-Version: 1.0\n" + mimeBody, []readPartResult{script, config}},
		"MIME, lower case, no version":   {strings.ToLower(mimeType) + mimeBody, []readPartResult{script, config}},
		"MIME within MIME": {
			"Content-Type: multipart/mixed; boundary=outer\n\n--outer\n" + mimeType + mimeBody + "\n--outer--\n", []readPartResult{script, config},
		},
		"MIME of one encoded part of no stated kind": {
			"Content-Type: text/plain\nContent-Transfer-Encoding: base64\nContent-Disposition: attachment; filename=\"a.cfg\"\nX-Merge-Type: list(append)\n\n" +
				base64.StdEncoding.EncodeToString([]byte(userConfig)) + "\n",
			[]readPartResult{{typeCloudConfig, "attachment; filename=a.cfg", "list(append)", userConfig}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			spellings := []string{test.userData}
			if test.userData != utf16 {
				spellings = append(spellings, "\ufeff"+test.userData, strings.ReplaceAll(test.userData, "\n", "\r\n"))
			}
			for _, userData := range spellings {
				if diff := cmp.Diff(append(test.want, ours), renderParts(t, userData)); diff != "" {
					t.Errorf("%q: %s", userData, diff)
				}
			}
		})
	}
}

func TestBrokenUserDataIsRefusedWithoutQuotingIt(t *testing.T) {
	for userData, message := range map[string]string{
		"echo hunter2\n":                                             "must start with #cloud-config",
		"# hunter2\nruncmd: [date]\n":                                "must start with #cloud-config",
		"#cloud-config\na: 1\nb: *hunter2\n":                         "not valid YAML",
		"#cloud-config\na: 1\n\tpassword: hunter2\n":                 "not valid YAML (line",
		"#cloud-config\nhunter2\n":                                   "must be a mapping",
		"#cloud-config\nhunter2: 1\nhunter2: 2\n":                    "no repeated key (line 3)",
		"#cloud-config\nruncmd: hunter2\n":                           "runcmd in the cloud-config must be a list (line 2)",
		"#cloud-config\nwrite_files:\n":                              "write_files in the cloud-config must be a list",
		"#cloud-config\na: 1\n---\nb: 2\n":                           "several YAML documents",
		"#cloud-config\npower_state: {mode: reboot}\n":               "power_state",
		mimeType + "hunter2\n\n":                                     "MIME header is malformed",
		mimeType + "\nhunter2\n":                                     "MIME part 1 cannot be read",
		mimeType + strings.TrimSuffix(mimeBody, "--//--\n"):          "MIME part 2 cannot be read",
		mimeType + strings.Replace(mimeBody, "#!/bin", "hunter2", 1): "MIME part 1: it must start with",
		mimeType + strings.Replace(mimeBody, "text/cloud-", "x/", 1): "MIME part 2: cloud-init does not know",
	} {
		t.Run(message, func(t *testing.T) {
			j := fullJoin(t, v1alpha1.FamilyKubeadm)
			j.userData = []byte(userData)
			_, err := render(v1alpha1.FamilyKubeadm, j, 0)
			wantInvalid(t, err, ReasonInvalidUserData, message)
		})
	}
}

func TestUserDataMayFillTheLimitButNotPassIt(t *testing.T) {
	j := fullJoin(t, v1alpha1.FamilyKubeadm)
	j.userData = []byte("#!/bin/sh\n")
	room := MaxUserDataBytes - len(mustRender(t, v1alpha1.FamilyKubeadm, j))
	j.userData = append(j.userData, strings.Repeat("#", room)...)
	if size := len(mustRender(t, v1alpha1.FamilyKubeadm, j)); size != 32768 {
		t.Errorf("got %d bytes", size)
	}
	j.userData = append(j.userData, '#')
	_, err := render(v1alpha1.FamilyKubeadm, j, 0)
	wantInvalid(t, err, ReasonUserDataTooLarge, "need 32769 bytes")
}

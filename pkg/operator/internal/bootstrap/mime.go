package bootstrap

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"mime"
	"mime/multipart"
	"net/textproto"
	"slices"
)

// writeMIME joins parts into the one message that cloud-init reads. Equal parts give equal bytes.
func writeMIME(parts []part) ([]byte, error) {
	// No text can hold its own hash, so the boundary occurs in no part.
	hash := sha256.New()
	for _, p := range parts {
		hash.Write(p.body)
	}
	boundary := fmt.Sprintf("karpenter-%x", hash.Sum(nil)[:12])

	var out bytes.Buffer
	fmt.Fprintf(&out, "MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=%q\r\n\r\n", boundary)
	writer := multipart.NewWriter(&out)
	if err := writer.SetBoundary(boundary); err != nil {
		return nil, err
	}
	for _, p := range parts {
		header, body := p.encode()
		content, err := writer.CreatePart(header)
		if err != nil {
			return nil, err
		}
		if _, err := content.Write(body); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return out.Bytes(), err
}

func (p part) encode() (textproto.MIMEHeader, []byte) {
	header := textproto.MIMEHeader{"Content-Type": {p.contentType}}
	if p.filename != "" {
		header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": p.filename}))
	}
	if p.mergeType != "" {
		header.Set("Merge-Type", p.mergeType)
	}
	// cloud-init garbles parts that are not ASCII, unless they are encoded.
	if !slices.ContainsFunc(p.body, func(b byte) bool { return b > '~' || b < ' ' && b != '\n' && b != '\t' }) {
		return header, p.body
	}
	header.Set("Content-Transfer-Encoding", "base64")
	var lines []byte
	for chunk := range slices.Chunk(p.body, 57) {
		lines = append(base64.StdEncoding.AppendEncode(lines, chunk), '\n')
	}
	return header, lines
}

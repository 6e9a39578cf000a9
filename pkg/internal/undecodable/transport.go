package undecodable

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

var resourcePath = "/apis/" + v1alpha1.GroupVersion.String() + "/oxidenodeclasses"

// Filter is for rest.Config.Wrap. It leaves replies about other resources as they are.
func Filter(next http.RoundTripper) http.RoundTripper { return transport{next} }

type transport struct{ next http.RoundTripper }

// WrappedRoundTripper lets client-go cancel requests and close idle connections.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices || !strings.Contains(request.URL.Path, resourcePath) ||
		!strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeJSON) {
		return response, err
	}
	decoder := json.NewDecoder(response.Body)
	decoder.UseNumber()
	response.Body, response.ContentLength = &body{Closer: response.Body, decoder: decoder}, -1
	response.Header.Del("Content-Length")
	return response, nil
}

// body filters one JSON value at a time, since a watch's stream has no end.
type body struct {
	io.Closer
	decoder *json.Decoder
	unread  bytes.Buffer
}

func (b *body) Read(p []byte) (int, error) {
	if b.unread.Len() == 0 {
		var reply any
		if err := b.decoder.Decode(&reply); err != nil {
			return 0, err
		}
		filterReply(reply)
		if err := json.NewEncoder(&b.unread).Encode(reply); err != nil {
			return 0, err
		}
	}
	return b.unread.Read(p)
}

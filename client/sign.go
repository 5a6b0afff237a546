package client

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/signing"
)

// WithSignatures signs each request (RFC 9421) and never sends the key. A signature does not cover an upload's bytes.
func WithSignatures() Option {
	return func(c *Client) { c.signing, c.keyID = signing.Key(strings.TrimPrefix(c.authorization, "Bearer ")) }
}

// authenticate comes last, once the request has its other headers. Body is nil unless it is JSON.
func (c *Client) authenticate(req *http.Request, body []byte) {
	if c.signing == nil {
		req.Header.Set("Authorization", c.authorization)
		return
	}
	if body != nil {
		sum := sha256.Sum256(body)
		req.Header.Set("Content-Digest", "sha-256=:"+base64.StdEncoding.EncodeToString(sum[:])+":")
	}
	var names []string
	var base []byte
	cover := func(name, value string) {
		names, base = append(names, `"`+name+`"`), fmt.Appendf(base, "%q: %s\n", name, value)
	}
	cover("@method", req.Method)
	cover("@path", req.URL.EscapedPath())
	cover("@query", "?"+req.URL.RawQuery)
	for _, name := range api.SignedHeaders() {
		if values := req.Header.Values(name); len(values) > 0 {
			cover(name, strings.Join(values, ", "))
		}
	}
	parameters := fmt.Sprintf("(%s);created=%d;keyid=%q;nonce=%q", strings.Join(names, " "), time.Now().Unix(), c.keyID, rand.Text())
	signature := ed25519.Sign(c.signing, append(base, `"@signature-params": `+parameters...))
	req.Header.Set("Signature-Input", "sandlot="+parameters)
	req.Header.Set("Signature", "sandlot=:"+base64.StdEncoding.EncodeToString(signature)+":")
}

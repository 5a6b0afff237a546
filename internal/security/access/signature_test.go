package access

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/internal/signing"
)

// The base is written out as RFC 9421 has it, and not by the code under test.
func TestASignatureMustBeFreshAndCoverTheRequest(t *testing.T) {
	d := New("secret")
	d.nonces.since -= 10 * maxSkew
	key, id := signing.Key("secret")
	const whole, wholeBase = `("@method" "@authority" "@path" "@query")`, "\"@method\": GET\n\"@authority\": node.example\n\"@path\": /v1/a%20b\n\"@query\": ?x=1\n"
	for i, c := range []struct {
		covered, base, more string
		age                 int64
		ok                  bool
	}{
		{whole, wholeBase, `;alg="ed25519"`, maxSkew / 2, true},
		{whole, wholeBase, "", 2 * maxSkew, false},
		{whole, wholeBase, "", -2 * maxSkew, false},
		{whole, wholeBase, ";expires=1", 0, false},
		{whole, wholeBase, `;alg="hmac-sha256"`, 0, false},
		{`("@method")`, "\"@method\": GET\n", "", 0, false},
	} {
		parameters := fmt.Sprintf(`%s;created=%d;keyid=%q;nonce="%d"%s`, c.covered, time.Now().Unix()-c.age, id, i, c.more)
		r := httptest.NewRequest(http.MethodGet, "http://node.example/v1/a%20b?x=1", nil)
		r.Header.Set("Signature-Input", "any="+parameters)
		r.Header.Set("Signature", "any=:"+base64.StdEncoding.EncodeToString(ed25519.Sign(key, []byte(c.base+`"@signature-params": `+parameters)))+":")
		if _, err := d.Signer(r); (err == nil) != c.ok {
			t.Errorf("%s: got %v", parameters, err)
		}
	}
}

func FuzzSignatureHeaders(f *testing.F) {
	f.Add(`a=("@method" "@path" "@query");created=1;keyid="k";nonce="n"`, "a=:AA==:", "sha-256=:AA==:")
	d := New("secret")
	f.Fuzz(func(t *testing.T, input, signature, digest string) {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header = http.Header{"Signature-Input": {input}, "Signature": {signature}, "Content-Digest": {digest}}
		if _, err := d.Signer(r); err == nil || CheckDigest(r, []byte("unguessed")) == nil {
			t.Errorf("%q passed", r.Header)
		}
	})
}

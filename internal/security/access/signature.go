package access

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/sandlot-rl/sandlot/api"
)

// maxSkew is how far, in seconds, a signature's time may be from the server's.
const maxSkew = 60

func unauthorized(format string, args ...any) error {
	return api.Errorf(api.CodeUnauthorized, "the request's signature "+format, args...)
}

// Signer returns who has signed a request, as in RFC 9421. It takes each signature once.
func (d *Directory) Signer(r *http.Request) (*Caller, error) {
	inputs, errInputs := httpsfv.UnmarshalDictionary(r.Header.Values("Signature-Input"))
	signatures, err := httpsfv.UnmarshalDictionary(r.Header.Values("Signature"))
	if err != nil || errInputs != nil || len(inputs.Names()) != 1 {
		return nil, unauthorized("must be one entry of Signature-Input, and the same of Signature")
	}
	input, _ := inputs.Get(inputs.Names()[0])
	member, _ := signatures.Get(inputs.Names()[0])
	covered, isList := input.(httpsfv.InnerList)
	item, _ := member.(httpsfv.Item)
	signature, isBytes := item.Value.([]byte)
	if !isList || !isBytes {
		return nil, unauthorized("is malformed")
	}
	id, created, nonce, expires := parameter[string](covered, "keyid"), parameter[int64](covered, "created"), parameter[string](covered, "nonce"), parameter[int64](covered, "expires")
	base, err := signatureBase(r, covered)
	if err != nil {
		return nil, err
	}
	d.mu.RLock()
	caller := d.byID[id]
	d.mu.RUnlock()
	switch now, algorithm := time.Now().Unix(), parameter[string](covered, "alg"); {
	case caller == nil || algorithm != "" && algorithm != "ed25519" || !ed25519.Verify(caller.Public, base, signature):
		return nil, d.Unknown(unauthorized("is wrong, or its key is unknown"))
	case nonce == "":
		return nil, unauthorized("needs a nonce")
	case created < now-maxSkew || created > now+maxSkew || expires != 0 && expires < now:
		return nil, unauthorized("is not from the last %d s: check both clocks", maxSkew)
	}
	if err := d.nonces.take(id+" "+nonce, created); err != nil || d.cluster == nil {
		return caller, err
	}
	first, err := d.cluster.TakeNonce(r.Context(), id+" "+nonce, (2*maxSkew+1)*time.Second)
	if err == nil && !first {
		err = unauthorized("has been used before")
	}
	return caller, err
}

func parameter[T any](list httpsfv.InnerList, name string) T {
	value, _ := list.Params.Get(name)
	typed, _ := value.(T)
	return typed
}

func signatureBase(r *http.Request, covered httpsfv.InnerList) (base []byte, _ error) {
	var names []string
	for _, item := range covered.Items {
		name, _ := item.Value.(string)
		value, derived := map[string]string{"@method": r.Method, "@authority": strings.ToLower(r.Host), "@path": r.URL.EscapedPath(), "@query": "?" + r.URL.RawQuery}[name]
		if !derived {
			value = strings.Join(r.Header.Values(name), ", ")
		}
		if !derived && len(r.Header.Values(name)) == 0 || len(item.Params.Names()) > 0 || slices.Contains(names, name) {
			return nil, unauthorized("covers %.64q, which is missing, repeated or not supported", name)
		}
		names, base = append(names, name), fmt.Appendf(base, "%q: %s\n", name, value)
	}
	for _, name := range append([]string{"@method", "@path", "@query"}, api.SignedHeaders()...) {
		if (name[0] == '@' || len(r.Header.Values(name)) > 0) && !slices.Contains(names, name) {
			return nil, unauthorized("must cover %s", name)
		}
	}
	parameters, err := httpsfv.Marshal(httpsfv.List{covered})
	return append(base, `"@signature-params": `+parameters...), err
}

// CheckDigest confirms that a signed request's Content-Digest is that of its body.
func CheckDigest(r *http.Request, body []byte) error {
	digests, err := httpsfv.UnmarshalDictionary(r.Header.Values("Content-Digest"))
	if err != nil {
		return unauthorized("covers a Content-Digest that is malformed")
	}
	member, given := digests.Get("sha-256")
	item, _ := member.(httpsfv.Item)
	claimed, _ := item.Value.([]byte)
	if sum := sha256.Sum256(body); (given || len(body) > 0 || len(digests.Names()) > 0) && !slices.Equal(claimed, sum[:]) {
		return unauthorized("must cover a Content-Digest with the body's sha-256")
	}
	return nil
}

// nonces are those of the signatures that are still young enough to pass, by the second of their making.
type nonces struct {
	since int64 // those before were lost with an earlier process
	mu    sync.Mutex
	seen  map[int64]map[[16]byte]bool
}

func (n *nonces) take(nonce string, created int64) error {
	if created <= n.since {
		return api.Errorf(api.CodeUnavailable, "the request's signature is from before this server started, so it could be a replay: sign it anew")
	}
	sum := sha256.Sum256([]byte(nonce))
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.seen[created] == nil {
		if n.seen == nil {
			n.seen = map[int64]map[[16]byte]bool{}
		}
		for second := range n.seen {
			if second < time.Now().Unix()-2*maxSkew {
				delete(n.seen, second)
			}
		}
		n.seen[created] = map[[16]byte]bool{}
	}
	if n.seen[created][[16]byte(sum[:])] {
		return unauthorized("has been used before")
	}
	n.seen[created][[16]byte(sum[:])] = true
	return nil
}

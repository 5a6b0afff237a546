package e2b

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/sandlot-rl/sandlot/api"
)

// A sandbox's tokens are tickets of the key that asked for them, with these purposes.
const forDaemon, forPorts = "e2b daemon", "e2b ports"

// recentTokens speeds up the search for a signed URL's token. Such a URL names no sandbox, so each must be tried.
type recentTokens struct {
	used *lru.Cache[string, struct{}]
	// searches bounds the long ones, which anybody can ask for.
	searches *rate.Limiter
}

func newRecentTokens() *recentTokens {
	const kept, searchesPerSecond = 4096, 20
	used, _ := lru.New[string, struct{}](kept) // the size is valid
	return &recentTokens{used, rate.NewLimiter(searchesPerSecond, searchesPerSecond)}
}

func (t *recentTokens) add(token string) { t.used.Add(token, struct{}{}) }

func signatureOf(path, operation, user, token, expiration string) string {
	parts := []string{path, operation, user, token}
	if expiration != "" {
		parts = append(parts, expiration)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}

// tokenOfSignedURL returns the token that the request's URL was signed with.
func (c *call) tokenOfSignedURL() (string, error) {
	query, operation := c.r.URL.Query(), "read"
	if c.r.Method == http.MethodPost {
		operation = "write"
	}
	expires, err := c.queryNumber("signature_expiration", math.MaxInt64, math.MinInt64, math.MaxInt64)
	if err != nil {
		return "", err
	} else if expires < time.Now().Unix() {
		return "", refuse(http.StatusUnauthorized, "signature is already expired")
	}
	// A plus sign that was left unescaped reads as a space.
	given := []byte(strings.ReplaceAll(query.Get("signature"), " ", "+"))
	path, user, expiration := query.Get("path"), query.Get("username"), query.Get("signature_expiration")
	if len(path) > api.MaxPathBytes || len(user) > api.MaxNameBytes || len(expiration) > api.MaxNameBytes {
		return "", invalid("a path may have %d bytes, and a username %d", api.MaxPathBytes, api.MaxNameBytes)
	}
	signed := func(token string) bool {
		return subtle.ConstantTimeCompare(given, []byte(signatureOf(path, operation, user, token, expiration))) == 1
	}
	for _, token := range slices.Backward(c.tokens.used.Keys()) {
		if signed(token) {
			return token, nil
		}
	}
	if err := c.tokens.searches.Wait(c.ctx); err != nil {
		return "", err
	}
	for box, err := range sandboxesOf(c.ctx, c.all, nil) {
		if err != nil {
			return "", err
		} else if token := c.Access.Ticket(box.Labels[labelKey], forDaemon, box.ID); signed(token) {
			return token, nil
		}
	}
	return "", refuse(http.StatusUnauthorized, "invalid signature")
}

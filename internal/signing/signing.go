// Package signing has what the Go SDK and a server must agree on to sign requests. It is apart from api, which every
// guest links, because the crypto packages do work as a program starts.
package signing

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
)

// Key returns the Ed25519 key that signs requests in place of sending an API key, and the ID of both.
func Key(apiKey string) (key ed25519.PrivateKey, id string) {
	seed := sha256.Sum256([]byte("sandlot request signing\n" + apiKey))
	key = ed25519.NewKeyFromSeed(seed[:])
	sum := sha256.Sum256(key[ed25519.SeedSize:])
	return key, "key-" + hex.EncodeToString(sum[:10])
}

// Package link is the channel from a gateway to a node, and between nodes: mutual TLS on the node's ordinary port,
// under an identity that both ends derive from the admin key.
//
// Over it a node serves its public API, believing what the Caller says, and its internal routes. To add one, declare a
// Route or a Stream in a file of this package, and handle it from Node.Join.
package link

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/big"
	"sync"
)

// serverName tells the link from other TLS on a port, and holds the protocol's version.
const serverName = "link-1.sandlot.invalid"

var errOtherKey = errors.New("the other end has another SANDLOT_API_KEY, or is no Sandlot node")

// Identity is what all of a cluster's gateways and nodes prove to each other.
type Identity struct {
	config func() *tls.Config
	peers  sync.Map // by address
}

// NewIdentity costs nothing until the first connection.
func NewIdentity(adminKey string) *Identity {
	return &Identity{config: sync.OnceValue(func() *tls.Config { return configFor(adminKey) })}
}

// configFor is slow on purpose, since a certificate could confirm a guess at a key that somebody chose.
func configFor(adminKey string) *tls.Config {
	const rounds = 100_000
	seed, err := pbkdf2.Key(sha256.New, adminKey, []byte(serverName), rounds, ed25519.SeedSize)
	if err != nil {
		panic(err) // only for sizes that are out of range
	}
	private := ed25519.NewKeyFromSeed(seed)
	public := private.Public().(ed25519.PublicKey)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{serverName}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		panic(err) // only for a template that is wrong
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: serverName, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		// There is no chain and no clock to trust: the handshake proves that the other end holds this very key.
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !public.Equal(state.PeerCertificates[0].PublicKey) {
				return errOtherKey
			}
			return nil
		},
	}
}

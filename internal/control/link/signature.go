package link

import (
	"crypto/ed25519"
	"crypto/sha256"
	"slices"
)

func (id *Identity) privateKey() ed25519.PrivateKey {
	return id.config().Certificates[0].PrivateKey.(ed25519.PrivateKey)
}

// statement cannot pass for anything that TLS signs.
func statement(purpose string, data []byte) []byte {
	sum := sha256.Sum256(data)
	return append([]byte("sandlot "+purpose+"\x00"), sum[:]...)
}

// Sign marks data that is stored outside the cluster as the cluster's own.
func (id *Identity) Sign(purpose string, data []byte) []byte {
	return slices.Concat(ed25519.Sign(id.privateKey(), statement(purpose, data)), data)
}

// Verify undoes Sign.
func (id *Identity) Verify(purpose string, signed []byte) (data []byte, ok bool) {
	if len(signed) < ed25519.SignatureSize {
		return nil, false
	}
	data = signed[ed25519.SignatureSize:]
	return data, ed25519.Verify(id.privateKey().Public().(ed25519.PublicKey), statement(purpose, data), signed[:ed25519.SignatureSize])
}

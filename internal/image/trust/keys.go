package trust

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
)

const minRSABits = 2048

// key is a public key as cosign writes it.
type key struct {
	fingerprint string
	verify      func(message, signature []byte) bool
}

func readKeys(path string) (keys []key, _ error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	begun := bytes.Count(text, []byte("-----BEGIN"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "PUBLIC KEY" {
			return nil, fmt.Errorf("it has a block of type %.60s where a PUBLIC KEY belongs, as in cosign.pub", block.Type)
		}
		k, err := parseKey(block.Bytes)
		if err != nil {
			return nil, err
		}
		keys = append(keys, k)
	}
	if len(keys) == 0 || len(keys) < begun {
		return nil, errors.New("it is not a whole PUBLIC KEY in PEM form, as cosign.pub is")
	}
	return keys, nil
}

func parseKey(der []byte) (key, error) {
	parsed, err := x509.ParsePKIXPublicKey(der)
	if err != nil {
		return key{}, err
	}
	k := key{fingerprint: digestOf(der)}
	switch public := parsed.(type) {
	case *ecdsa.PublicKey:
		// Whether a larger curve gets a larger hash depends on the release of cosign.
		k.verify = func(message, signature []byte) bool {
			short, medium, long := sha256.Sum256(message), sha512.Sum384(message), sha512.Sum512(message)
			return ecdsa.VerifyASN1(public, short[:], signature) ||
				public.Curve == elliptic.P384() && ecdsa.VerifyASN1(public, medium[:], signature) ||
				public.Curve == elliptic.P521() && ecdsa.VerifyASN1(public, long[:], signature)
		}
	case *rsa.PublicKey:
		if public.N.BitLen() < minRSABits {
			return k, fmt.Errorf("an RSA key needs at least %d bits", minRSABits)
		}
		k.verify = func(message, signature []byte) bool {
			sum := sha256.Sum256(message)
			return rsa.VerifyPKCS1v15(public, crypto.SHA256, sum[:], signature) == nil
		}
	case ed25519.PublicKey:
		k.verify = func(message, signature []byte) bool {
			sum := sha512.Sum512(message)
			return ed25519.Verify(public, message, signature) || ed25519.VerifyWithOptions(public, sum[:], signature, &ed25519.Options{Hash: crypto.SHA512}) == nil
		}
	default:
		return k, errors.New("only ECDSA, RSA and Ed25519 keys sign images")
	}
	return k, nil
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

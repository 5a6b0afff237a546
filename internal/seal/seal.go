// Package seal encrypts small pieces of data under the node's key.
package seal

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"io"
	"os"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	minKeyBytes, maxKeyBytes = 32, 4096

	// A sealed message is its version, a salt, and AES-GCM under a key that is derived for it alone.
	version   = 1
	saltBytes = 24
)

// Key is the node's key. A nil one opens nothing.
type Key struct{ secret []byte }

// LoadKey reads a file of random bytes or text. A byte order mark and white space at its ends are no part of the key.
func LoadKey(path string) (*Key, error) {
	unusable := func(format string, args ...any) (*Key, error) {
		return nil, api.Errorf(api.CodeKeyUnavailable, "the encryption key file %q: %w; make one with `(umask 77; openssl rand -hex 32 > FILE)`",
			path, api.Errorf(api.CodeKeyUnavailable, format, args...))
	}
	file, err := os.Open(path)
	if err != nil {
		return unusable("%w", err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Mode().Perm()&0o007 != 0 {
		return unusable("every user can reach it")
	}
	data, err := io.ReadAll(io.LimitReader(file, maxKeyBytes+1))
	if err != nil {
		return unusable("%w", err)
	}
	// Raw bytes can end in white space by chance, and then the file is as short as a key may be.
	if text := bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF"))); len(text) >= minKeyBytes || len(data) != minKeyBytes {
		data = text
	}
	if len(data) < minKeyBytes || len(data) > maxKeyBytes {
		return unusable("it must have from %d to %d bytes", minKeyBytes, maxKeyBytes)
	}
	return &Key{data}, nil
}

func (k *Key) cipher(purpose string, salt []byte) (_ cipher.AEAD, nonce []byte) {
	// None of these fails with sizes that are right.
	key, _ := hkdf.Key(sha256.New, k.secret, salt, purpose, 32)
	block, _ := aes.NewCipher(key)
	gcm, _ := cipher.NewGCM(block)
	return gcm, make([]byte, gcm.NonceSize())
}

// Seal encrypts plain, for Open with the same purpose.
func (k *Key) Seal(purpose string, plain []byte) []byte {
	sealed := make([]byte, 1+saltBytes, 1+saltBytes+len(plain)+aes.BlockSize)
	sealed[0] = version
	rand.Read(sealed[1:])
	gcm, nonce := k.cipher(purpose, sealed[1:])
	return gcm.Seal(sealed, nonce, plain, nil)
}

// Open fails with api.CodeKeyUnavailable.
func (k *Key) Open(purpose string, sealed []byte) ([]byte, error) {
	switch {
	case k == nil:
		return nil, api.Errorf(api.CodeKeyUnavailable, "it is encrypted, and the node has no --encryption-key-file")
	case len(sealed) <= saltBytes || sealed[0] != version:
		return nil, api.Errorf(api.CodeKeyUnavailable, "it is damaged, or was encrypted by a newer Sandlot")
	}
	gcm, nonce := k.cipher(purpose, sealed[1:1+saltBytes])
	plain, err := gcm.Open(nil, nonce, sealed[1+saltBytes:], nil)
	if err != nil {
		return nil, api.Errorf(api.CodeKeyUnavailable, "it was encrypted under another key than the node's")
	}
	return plain, nil
}

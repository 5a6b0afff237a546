package access

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"sync"
)

// A ticket lets its bearer act as a key, on one subject and for one purpose, for as long as the key stands.
// It is stored nowhere: any server with the same admin key can check it.

// ticketKeyOf is slow on purpose, since a ticket could confirm a guess at an admin key that somebody chose.
func ticketKeyOf(adminKey string) func() []byte {
	const rounds = 100_000
	return sync.OnceValue(func() []byte {
		key, err := pbkdf2.Key(sha256.New, adminKey, []byte("sandlot tickets, version 1"), rounds, sha256.Size)
		if err != nil {
			panic(err) // only for sizes that are out of range
		}
		return key
	})
}

// Ticket makes one for the key with that ID. The subject may hold no dot.
func (d *Directory) Ticket(keyID, purpose, subject string) string {
	mac := hmac.New(sha256.New, d.ticketKey())
	mac.Write([]byte(purpose + "\n" + subject + "." + keyID))
	return subject + "." + keyID + "." + hex.EncodeToString(mac.Sum(nil)[:20])
}

// SubjectOf returns what a ticket claims to be for.
func SubjectOf(ticket string) string {
	subject, _, _ := strings.Cut(ticket, ".")
	return subject
}

// Redeem returns the key behind a ticket for that purpose and subject, or nil.
func (d *Directory) Redeem(ticket, purpose, subject string) *Caller {
	parts := strings.SplitN(ticket, ".", 3)
	if len(parts) != 3 || !hmac.Equal([]byte(ticket), []byte(d.Ticket(parts[1], purpose, subject))) {
		return nil
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byID[parts[1]]
}

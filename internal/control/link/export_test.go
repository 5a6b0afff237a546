package link

import "crypto/tls"

// Impostors greet as the link does, and accept any node.
func Impostors() map[string]*tls.Config {
	other := configFor("another key")
	other.VerifyConnection = nil
	none := other.Clone()
	none.Certificates = nil
	return map[string]*tls.Config{"another key": other, "no certificate": none}
}

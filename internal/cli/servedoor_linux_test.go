package cli_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

func TestTheCertificateIsReadAgainWhenItChanges(t *testing.T) {
	dir, trusted, writes := t.TempDir(), x509.NewCertPool(), int64(0)
	write := func(name, kind string, data []byte) {
		check(t, os.WriteFile(dir+name, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data}), 0o600))
		writes++ // two writes may fall in one tick of the clock
		check(t, os.Chtimes(dir+name, time.Time{}, time.Unix(writes, 0)))
	}
	issue := func(serial int64) (writeKey func()) {
		public, private, err := ed25519.GenerateKey(nil)
		check(t, err)
		template := &x509.Certificate{SerialNumber: big.NewInt(serial), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
		cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		check(t, err)
		parsed, err := x509.ParseCertificate(cert)
		check(t, err)
		key, err := x509.MarshalPKCS8PrivateKey(private)
		check(t, err)
		trusted.AddCert(parsed)
		write("/cert", "CERTIFICATE", cert)
		return func() { write("/key", "PRIVATE KEY", key) }
	}
	issue(1)()
	server, _, url := newUser(t).serveWith("--tls-cert", dir+"/cert", "--tls-key", dir+"/key", "--monitor=false")
	defer server.stop()
	served := func() int64 {
		conn, err := tls.Dial("tcp", strings.TrimPrefix(url, "https://"), &tls.Config{RootCAs: trusted})
		check(t, err)
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0].SerialNumber.Int64()
	}
	writeKey := issue(2)
	equal(t, "with half of the new pair", served(), 1)
	writeKey()
	equal(t, "with all of it", served(), 2)
}

package trust

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/sandlot-rl/sandlot/api"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func publicPEM(signer crypto.Signer) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(signer.Public()))}))
}

func loadFiles(t *testing.T, policy, key string) (*Policy, error) {
	dir := t.TempDir()
	for name, text := range map[string]string{"policy": policy, "k.pub": key} {
		if err := os.WriteFile(dir+"/"+name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load(dir + "/policy")
}

const sample = `version: 1
registries:
  - match: Docker.io/library/
  - match: example.com:443
    keys: [k.pub]
  - match: example.com/open
`

func TestAPolicyReadsAlikeHoweverItWasSaved(t *testing.T) {
	key := publicPEM(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))
	for name, save := range map[string]func(string) string{
		"plain":   func(text string) string { return text },
		"Notepad": func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		"UTF-16": func(text string) string {
			return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
		},
	} {
		p, err := loadFiles(t, save(sample), save(key))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for repository, want := range map[string]api.Code{
			"index.docker.io/library/debian": "", "example.com/open/a": "", "example.com/open": "",
			"example.com/opener": api.CodeImageUnsigned, "EXAMPLE.com.:443/a": api.CodeImageUnsigned,
			"example.com:5000/open": api.CodeImageNotAllowed, "example.com.test/open": api.CodeImageNotAllowed, "index.docker.io/user/a": api.CodeImageNotAllowed,
		} {
			if err := p.Check(Origin{Kind: FromRegistry, Repository: repository}); api.CodeOf(err) != want {
				t.Errorf("%s: %s: %v, want %q", name, repository, err, want)
			}
		}
	}
}

func TestAMistakeInAPolicyIsNamed(t *testing.T) {
	const v, scan = "version: 1\n", "version: 1\nscan: {command: [sh], "
	for text, cause := range map[string]string{
		"": "empty", "allow_host: true": "version: 1", "version: 2\nnew: 1": "version 2", v + "---\n" + v: "more than one", v + "\t[": "line 2",
		v + "registries: [{match: a.com, key: [k.pub]}]":     "line 2: field key not found",
		v + "registries:\n- match: a.com\n  keys:\n":         "line 4: a value is empty",
		v + "registries: [{match: a.com, digests: []}]":      "empty",
		v + "registries: [{match: a.com, digests: [abc]}]":   "no digest",
		v + "registries: [{match: a.com}, {match: A.com/}]":  "entry 2",
		v + "registries: [{match: debian}]":                  "HOST[/path]",
		v + "registries: [{match: 'https://a.com'}]":         "no scheme",
		v + "registries: [{match: a.com/*}]":                 "wildcard",
		v + "registries: [{match: a.com, keys: [none.pub]}]": "no such file",
		v + "registries: [{match: a.com, keys: [k.pub]}]":    "SIGSTORE PRIVATE KEY",
		v + "registries: [{match: a.com, keys: [policy]}]":   "PEM",
		v + "allow_host: true\nallow_host: false":            "already defined",
		v + "scan: {}": "command", scan + "}": "max_severity", scan + "max_severity: low, every: 24}": "24",
		scan + "max_severity: low, max_age: 1h}":                    "max_age",
		v + "scan: {command: [no-such-scanner], max_severity: low}": "not found",
	} {
		_, err := loadFiles(t, text, string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED SIGSTORE PRIVATE KEY", Bytes: []byte{1}})))
		if api.CodeOf(err) != api.CodeInvalidRequest || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: %v, want %q", text, err, cause)
		}
	}
}

func TestEveryKindOfKeyVerifies(t *testing.T) {
	_, edwards, _ := ed25519.GenerateKey(rand.Reader)
	for signer, hashes := range map[crypto.Signer][]crypto.Hash{
		must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)): {crypto.SHA256, crypto.SHA384},
		must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader)): {crypto.SHA256, crypto.SHA512},
		must(rsa.GenerateKey(rand.Reader, 2048)):              {crypto.SHA256},
		&edwards:                                              {0, crypto.SHA512},
	} {
		k := must(parseKey(must(x509.MarshalPKIXPublicKey(signer.Public()))))
		for _, hash := range hashes {
			signature := must(crypto.SignMessage(signer, rand.Reader, []byte("message"), hash))
			if !k.verify([]byte("message"), signature) || k.verify([]byte("another"), signature) {
				t.Errorf("%T with %v", signer, hash)
			}
		}
	}
}

func TestAReportKeepsTheWorstAndCountsAll(t *testing.T) {
	s := &Scanner{maxSeverity: 3}
	result, found, err := s.readReport([]byte(`{"SchemaVersion": 2, "Results": [{"Vulnerabilities": [` + strings.Repeat(`{"Severity": "LOW"},`, 1500) +
		`{"Severity": "UNKNOWN"}], "Misconfigurations": [{"ID": "A", "Severity": "CRITICAL", "Status": "PASS"}, {"ID": "B", "Severity": "HIGH", "Status": "FAIL"}]}]}`))
	if err != nil || len(found) != api.MaxVulnerabilities || found[0].ID != "B" || result.Counts["low"] != 1500 || s.Judge(result) == nil {
		t.Fatalf("got %+v, %d found, %v", result, len(found), err)
	}
	if _, _, err := s.readReport([]byte(`{"SchemaVersion": 2, "Results": [{"Vulnerabilities": [{"Severity": "DIRE"}]}]}`)); err == nil {
		t.Error("a severity that is not understood was let through")
	}
}

func FuzzPolicy(f *testing.F) {
	f.Add([]byte("version: 1\nregistries: [{match: a.com/b, require_digest: true}]\nscan: {command: [sh], max_severity: low, every: 1h}"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if strings.Contains(string(text), "keys") {
			t.Skip("it would read any file")
		}
		if p, err := parse(text, "/nonexistent"); err == nil && p.Check(Origin{}) == nil {
			t.Error("an image of no known origin passes")
		}
	})
}

func FuzzSignaturesAndReports(f *testing.F) {
	f.Add([]byte(`{"dsseEnvelope": {"payload": "e30=", "payloadType": "application/vnd.in-toto+json", "signatures": [{"sig": "AA=="}]}}`))
	f.Add([]byte(`{"critical": {"type": "cosign container image signature", "image": {"docker-manifest-digest": "sha256:0"}}}`))
	f.Add([]byte(`{"SchemaVersion": 2, "Results": [{"Secrets": [{"RuleID": "a", "Severity": "HIGH"}]}]}`))
	k := must(parseKey(must(x509.MarshalPKIXPublicKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)).Public()))))
	f.Fuzz(func(t *testing.T, document []byte) {
		s, scanner := &search{digest: "sha256:0", keys: []key{k}}, &Scanner{}
		s.checkBundle(document)
		if s.checkPayload(document, "AA=="); len(s.signers) > 0 {
			t.Error("a key that signed nothing is credited")
		}
		if result, found, err := scanner.readReport(document); err == nil && (len(found) > 0) != (scanner.Judge(result) != nil) {
			t.Errorf("%d were found, and the verdict is %v", len(found), scanner.Judge(result))
		}
	})
}

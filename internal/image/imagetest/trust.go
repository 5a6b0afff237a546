package imagetest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Signer signs as cosign does with a key, in its first layout.
type Signer struct {
	// PublicKey is the path of its cosign.pub.
	PublicKey string
	key       *ecdsa.PrivateKey
}

// NewSigner makes a key.
func NewSigner(t testing.TB) *Signer {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	must(t, err)
	s := &Signer{filepath.Join(t.TempDir(), "cosign.pub"), key}
	must(t, os.WriteFile(s.PublicKey, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}), 0o600))
	return s
}

// Sign stores, where that of digest belongs, a signature of claimed.
func (s *Signer) Sign(t testing.TB, r *Registry, repository, digest, claimed string) {
	t.Helper()
	payload := encode(t, object{"critical": object{"type": "cosign container image signature", "image": object{"docker-manifest-digest": claimed}}})
	sum := sha256.Sum256(payload)
	signature, err := ecdsa.SignASN1(rand.Reader, s.key, sum[:])
	must(t, err)
	base := "http://" + r.Host + "/v2/" + repository
	upload, err := send(t, http.MethodPost, base+"/blobs/uploads/", "", nil).Location()
	must(t, err)
	query := upload.Query()
	query.Set("digest", Digest(payload))
	upload.RawQuery = query.Encode()
	send(t, http.MethodPut, upload.String(), "application/octet-stream", payload)
	layer := describe("application/vnd.dev.cosign.simplesigning.v1+json", payload)
	layer["annotations"] = object{"dev.cosignproject.cosign/signature": signature}
	send(t, http.MethodPut, base+"/manifests/"+strings.Replace(digest, ":", "-", 1)+".sig", types.OCIManifestSchema1, encode(t, object{
		"schemaVersion": 2, "mediaType": types.OCIManifestSchema1, "config": describe(types.OCIConfigJSON, payload), "layers": []object{layer},
	}))
}

// Scanner stands in for Trivy, whose database of vulnerabilities tests cannot fetch. It takes the files
// in an image's /packages for what is installed.
type Scanner struct {
	// Program is its path.
	Program string
	dir     string
}

const scannerScript = `#!/bin/sh
cd "$(dirname "$0")" || exit
echo >>runs
[ ! -e broken ] || { echo "FATAL no database" >&2; exit 1; }
printf '{"SchemaVersion": 2, "Results": [{"Target": "packages"}'
for known in known/*; do
	[ -e "$known" ] && [ -e "$1/packages/${known#*/}" ] || continue
	printf ', {"Target": "packages", "Vulnerabilities": [{"VulnerabilityID": "CVE-%s", "PkgName": "%s", "Severity": "%s"}]}' "${known#*/}" "${known#*/}" "$(cat "$known")"
done
echo ']}'
`

// NewScanner returns one that knows of no flaw.
func NewScanner(t testing.TB) *Scanner {
	t.Helper()
	s := &Scanner{dir: t.TempDir()}
	s.Program = filepath.Join(s.dir, "scan")
	must(t, os.Mkdir(s.dir+"/known", 0o700))
	must(t, os.WriteFile(s.Program, []byte(scannerScript), 0o600))
	return s
}

// Command is how a policy runs it: by the shell, as a file that was just written may be busy.
func (s *Scanner) Command() string { return "[sh, " + s.Program + "]" }

// Learn has it report a package from now on.
func (s *Scanner) Learn(t testing.TB, pkg, severity string) {
	t.Helper()
	must(t, os.WriteFile(s.dir+"/draft", []byte(severity), 0o600))
	must(t, os.Rename(s.dir+"/draft", s.dir+"/known/"+pkg))
}

// Break has it fail from now on.
func (s *Scanner) Break(t testing.TB) { must(t, os.WriteFile(s.dir+"/broken", nil, 0o600)) }

// Runs counts its runs.
func (s *Scanner) Runs() int {
	runs, _ := os.ReadFile(s.dir + "/runs")
	return len(runs)
}

// Policy writes an image policy with those settings, and returns its path.
func Policy(t testing.TB, settings ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	must(t, os.WriteFile(path, []byte("version: 1\n"+strings.Join(settings, "\n")), 0o600))
	return path
}

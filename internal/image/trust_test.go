//go:build linux

package image

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/image/trust"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// enforce restarts the store under a policy. REMOTE stands for its registry.
func (f *fixture) enforce(settings ...string) {
	f.t.Helper()
	var err error
	f.opts.Policy, err = trust.Load(it.Policy(f.t, strings.ReplaceAll(strings.Join(settings, "\n"), "REMOTE", f.remote.Host)))
	check(f.t, err)
	f.restart()
}

func (f *fixture) described(name string) api.Image {
	f.t.Helper()
	for _, image := range f.List() {
		if image.Name == name {
			return image
		}
	}
	f.t.Fatalf("there is no image %s", name)
	return api.Image{}
}

func (f *fixture) deriveError(name string, base *Lease, entries ...it.Entry) error {
	_, err := f.Derive(f.t.Context(), name, base, Config{}, func(w io.Writer) error {
		_, err := w.Write(it.Tar(f.t, entries...))
		return err
	})
	return err
}

func TestPolicyOfRegistriesAndDigests(t *testing.T) {
	t.Parallel()
	f := newFixture(t, Options{})
	app, other := layers(it.Tar(t, it.File("app", ""))), layers(it.Tar(t, it.File("other", "")))
	for _, name := range []string{"team/app", "team-x/app", "team/pinned/app", "listed/app:good"} {
		f.remote.Push(t, name, app)
	}
	digest, otherDigest := f.remote.Push(t, "team/app", app), f.remote.Push(t, "listed/app:bad", other)
	f.enforce("registries:", "- match: REMOTE/team", "- {match: REMOTE/team/pinned, require_digest: true}", "- {match: REMOTE/listed, digests: ["+digest+"]}")

	wantError(t, f.pullError("team-x/app"), api.CodeImageNotAllowed, "team-x/app")
	wantError(t, f.acquireError("team-x/app"), api.CodeImageNotAllowed, "team-x/app")
	wantError(t, f.acquireError(app.ID(t)), api.CodeImageNotAllowed, "sha256")
	wantError(t, f.acquireError("team/pinned/app"), api.CodeDigestRequired, "by digest")
	wantError(t, f.acquireError("listed/app@"+otherDigest), api.CodeImageNotAllowed, "not among the digests")
	wantError(t, f.importError("team/app", it.OCIArchive(t, it.Tagged{Image: app})), api.CodeImageNotAllowed, "allow_imports")
	if gets := f.remote.Gets("/"); gets != 0 {
		t.Errorf("the registry was asked %d times", gets)
	}
	wantError(t, f.acquireError("listed/app:bad"), api.CodeImageNotAllowed, "not among the digests")
	f.wantLayers(0)

	for _, name := range []string{"team/app", "team/pinned/app@" + digest, "listed/app:good"} {
		f.wantTree(name, "app=")
	}
	wantError(t, f.acquireError("team/pinned/app"), api.CodeDigestRequired, "by digest")
	if image := f.described("team/app"); image.Digest != digest || image.Signed || image.Refusal != "" {
		t.Errorf("it is described as %+v", image)
	}
}

func TestANewPolicyHoldsForWhatIsCached(t *testing.T) {
	t.Parallel()
	f, signer := newFixture(t, Options{}), it.NewSigner(t)
	digest := f.remote.Push(t, "app", layers(it.Tar(t, it.File("app", ""))))
	base := f.mustAcquire("app")
	check(t, f.deriveError("made", base))
	check(t, f.deriveError("made-twice", f.mustAcquire("made"), it.File("more", "")))
	f.mustImport("imported", it.Tar(t, it.File("imported", "")))
	hold := func() *Lease {
		lease := f.Hold(base.ID, base.LayerIDs())
		lease.Name = base.Name
		return lease
	}
	wantRefused := func(code api.Code, cause string) {
		t.Helper()
		for _, name := range []string{"app", f.remote.Host + "/app:latest", "made", "made-twice"} {
			wantError(t, f.acquireError(name), code, cause)
		}
		wantError(t, f.Vet(t.Context(), hold()), code, cause)
		wantError(t, f.deriveError("laundered", hold()), code, cause)
		if refusal := f.described("app").Refusal; !strings.Contains(refusal, cause) {
			t.Errorf("its refusal is %q", refusal)
		}
	}
	f.enforce("allow_imports: true")
	wantRefused(api.CodeImageNotAllowed, "does not allow the repository")
	f.wantTree("imported", "imported=")
	f.enforce("registries: [{match: '*', require_digest: true}]")
	wantRefused(api.CodeDigestRequired, "by digest")
	wantError(t, f.acquireError("imported"), api.CodeImageNotAllowed, "allow_imports")
	f.enforce("registries: [{match: '*', keys: [" + signer.PublicKey + "]}]")
	wantRefused(api.CodeImageUnsigned, "pull it again")

	signer.Sign(t, f.remote, "app", digest, digest)
	f.mustPull("app")
	check(t, f.deriveError("made", hold()))
	f.restart()
	f.wantTree("made", "app=")

	// A snapshot's image is judged as before when its name has gone to another.
	held := hold()
	moved := f.remote.Push(t, "app", layers(it.Tar(t, it.File("newer", ""))))
	signer.Sign(t, f.remote, "app", moved, moved)
	f.mustPull("app")
	f.dropDossiers()
	check(t, f.Vet(t.Context(), held))
	f.restart()
	check(t, f.Vet(t.Context(), hold()))
	f.enforce("registries: [{match: '*', keys: [" + it.NewSigner(t).PublicKey + "]}]")
	wantRefused(api.CodeImageUnsigned, "now trusts")

	// Of a store that was made before there were dossiers, only the name is believed.
	check(t, os.RemoveAll(f.dir.dossiers()))
	f.enforce("registries: [{match: REMOTE}]")
	f.wantTree("app", "newer=")
	wantError(t, f.Vet(t.Context(), hold()), api.CodeImageNotAllowed, "no record")
	wantError(t, f.acquireError("made"), api.CodeImageNotAllowed, "allow_imports")
}

func TestOnlyATrustedSignatureOfThatDigestCounts(t *testing.T) {
	t.Parallel()
	f, signer := newFixture(t, Options{}), it.NewSigner(t)
	digest := f.remote.Push(t, "app", layers(it.Tar(t, it.File("app", ""))))
	f.enforce("registries: [{match: REMOTE, keys: [" + it.NewSigner(t).PublicKey + ", " + signer.PublicKey + "]}]")
	wantError(t, f.acquireError("app"), api.CodeImageUnsigned, "the registry has none")
	it.NewSigner(t).Sign(t, f.remote, "app", digest, digest)
	wantError(t, f.acquireError("app"), api.CodeImageUnsigned, "signatures found: 1")
	signer.Sign(t, f.remote, "app", digest, it.Digest([]byte("another image")))
	wantError(t, f.acquireError("app@"+digest), api.CodeImageUnsigned, "signatures found: 1")

	signer.Sign(t, f.remote, "app", digest, digest)
	f.remote.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, ".sig") {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			next.ServeHTTP(w, r)
		}
	})
	wantPlatformError(t, f.acquireError("app"), api.CodeRegistryUnavailable, "signatures")
	f.wantLayers(0)
	f.remote.Intercept(nil)
	if !f.mustPull("app").Signed {
		t.Error("it is not marked as signed")
	}
	f.remote.Push(t, "app", layers(it.Tar(t, it.File("swapped", ""))))
	wantError(t, f.pullError("app"), api.CodeImageUnsigned, "the registry has none")
	f.wantTree("app", "app=")
}

func TestSignaturesOfTheRealCosign(t *testing.T) {
	t.Parallel()
	program, dir := testenv.TrustTool(t, "cosign"), t.TempDir()
	cosign := func(args ...string) {
		t.Helper()
		cmd := exec.Command(program, args...)
		// Only loopback is reached without the proxy, which is not there.
		cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "COSIGN_PASSWORD=", "HTTPS_PROXY=127.0.0.1:0", "HTTP_PROXY=127.0.0.1:0"}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("cosign %s: %v: %s", args, err, out)
		}
	}
	cosign("generate-key-pair")
	offline := []string{"--yes", "--key=cosign.key", "--use-signing-config=false", "--tlog-upload=false"}
	check(t, os.WriteFile(dir+"/predicate", []byte("{}"), 0o600))
	distribution, _ := it.StartDockerRegistry(t)
	f, image := newFixture(t, Options{}), layers(it.Tar(t, it.File("app", "")))
	var signed []string
	for i, c := range []struct {
		registry *it.Registry
		args     []string
	}{
		{distribution, []string{"sign", "--new-bundle-format=false"}},
		{distribution, []string{"sign", "--new-bundle-format=true"}},
		{it.StartRegistryWithReferrers(t), []string{"sign", "--new-bundle-format=true"}},
		{distribution, []string{"attest", "--type=custom", "--predicate=predicate"}},
	} {
		repository := fmt.Sprint("app", i)
		digest := c.registry.Push(t, repository, it.Image{Architecture: "s390x"}, image)
		signed = append(signed, c.registry.Host+"/"+repository)
		cosign(append(append(c.args, offline...), signed[i]+"@"+digest)...)
	}
	signed, attested := signed[:3], signed[3]
	f.enforce("registries: [{match: '*', keys: [" + it.NewSigner(t).PublicKey + "]}]")
	for _, name := range signed {
		wantError(t, f.acquireError(name), api.CodeImageUnsigned, "signatures found: 1")
	}
	f.enforce("registries: [{match: '*', keys: [" + dir + "/cosign.pub]}]")
	for _, name := range signed {
		f.wantTree(name, "app=")
	}
	wantError(t, f.acquireError(attested), api.CodeImageUnsigned, "the registry has none")
}

func installing(t *testing.T, pkg string) []byte {
	return it.Tar(t, it.Dir("packages"), it.File("packages/"+pkg, ""))
}

func TestTheScannerGuardsEveryWayIn(t *testing.T) {
	t.Parallel()
	f, scanner := newFixture(t, Options{}), it.NewScanner(t)
	scanner.Learn(t, "bad", "HIGH")
	scanner.Learn(t, "poor", "MEDIUM")
	f.mustImport("cached", installing(t, "bad"))
	f.enforce("allow_imports: true", "registries: [{match: REMOTE}]", "scan: {max_severity: medium, command: "+scanner.Command()+"}")
	const cause = `1 high, where the node's image policy allows at most medium: "CVE-bad" in "bad"`
	wantError(t, f.acquireError("cached"), api.CodeImageVulnerable, cause)
	wantError(t, f.importError("again", it.Tar(t, it.File("packages/bad", "2"))), api.CodeImageVulnerable, cause)

	f.remote.Push(t, "pulled", layers(installing(t, "poor"), installing(t, "bad")))
	wantError(t, f.acquireError("pulled"), api.CodeImageVulnerable, cause)
	f.dropDossiers()
	runs, blob := scanner.Runs(), it.Digest(it.Gzip(t, installing(t, "poor")))
	wantError(t, f.pullError("pulled"), api.CodeImageVulnerable, cause)
	if scanner.Runs() != runs || f.remote.Gets(blob) != 1 {
		t.Error("a refused image was fetched or scanned again")
	}

	// It sees the merged root.
	f.remote.Push(t, "mended", layers(installing(t, "poor"), installing(t, "bad"), it.Tar(t, it.Whiteout("packages/bad"))))
	if scan := f.mustPull("mended").Scan; !scan.Passed || scan.Severity != "medium" || scan.Counts["medium"] != 1 {
		t.Errorf("its scan is %+v", scan)
	}
	wantError(t, f.deriveError("made", f.mustAcquire("mended"), it.Dir("packages"), it.File("packages/bad", "")), api.CodeImageVulnerable, cause)
	f.wantImages("cached", "mended")

	scanner.Break(t)
	f.restart()
	f.mustAcquire("mended").Release()
	scan, err := f.LastScan(t.Context(), "cached")
	if check(t, err); scan.Passed || len(scan.Vulnerabilities) != 1 || scan.Vulnerabilities[0].ID != "CVE-bad" {
		t.Errorf("its scan is %+v", scan)
	}
	wantPlatformError(t, f.importError("unscanned", installing(t, "fine")), api.CodeScanFailed, "no database")
	f.wantImages("cached", "mended")

	// A result is judged by the severity now allowed, and lasts only so long, and only for its command.
	f.enforce("allow_imports: true", "scan: {max_severity: high, command: "+scanner.Command()+"}")
	f.mustAcquire("cached").Release()
	id := f.described("cached").ID
	check(t, f.changeDossier(id, func(d *dossier) (*dossier, error) {
		aged, result := *d, *d.Scan
		aged.Scan, result.At = &result, time.Now().Add(-73*time.Hour)
		return &aged, nil
	}))
	wantPlatformError(t, f.acquireError("cached"), api.CodeScanFailed, "no database")
	for command, cause := range map[string]string{
		"[sh, -c, 'echo {}']": "SchemaVersion", "[sh, -c, 'echo table']": "--format json", "[sh, -c, 'exit 0']": "not Trivy's JSON",
		"[sh, -c, 'sleep 60 & wait'], timeout: 50ms": "longer than 50ms", `[sh, -c, 'touch "$0/x" 2>&1 >&2 | cat >&2; exit 1']`: "Read-only",
	} {
		f.enforce("registries: [{match: REMOTE}]", "scan: {max_severity: critical, command: "+command+"}")
		wantPlatformError(t, f.acquireError("mended"), api.CodeScanFailed, cause)
	}
}

func TestAScanThatCouldNotReadALazyFileDoesNotCount(t *testing.T) {
	f := newLazyFixture(t, Options{})
	f.publish("app", bulky(t, 0, 2))
	f.mustPull("app")
	// It passes over what it cannot open.
	f.enforce("registries: [{match: REMOTE}]", `scan: {max_severity: low, command: [sh, -c, 'cat "$0/0" >/dev/null; echo {\"SchemaVersion\":2}']}`)
	f.remote.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusNotFound) })
	wantPlatformError(t, f.acquireError("app"), api.CodeRegistryUnavailable, "could not read all of it")
	f.remote.Intercept(nil)
	f.mustAcquire("app").Release()
}

func TestImagesAreScannedAgainOnSchedule(t *testing.T) {
	t.Parallel()
	f, scanner := newFixture(t, Options{}), it.NewScanner(t)
	f.enforce("allow_imports: true", "scan: {max_severity: low, every: 1s, max_age: 1h, command: "+scanner.Command()+"}")
	f.mustImport("app", installing(t, "xz"))
	scanner.Learn(t, "xz", "CRITICAL")
	testenv.Eventually(t, "it is refused", func() bool { return f.described("app").Refusal != "" })
	wantError(t, f.acquireError("app"), api.CodeImageVulnerable, "1 critical")
	scanner.Learn(t, "xz", "LOW")
	testenv.Eventually(t, "it is allowed again", func() bool { return f.acquireError("app") == nil })
}

// Trivy finds secrets with no database.
func TestTheRealTrivyAsScanner(t *testing.T) {
	t.Parallel()
	program, f := testenv.TrustTool(t, "trivy"), newFixture(t, Options{})
	f.enforce("allow_imports: true", "scan: {max_severity: medium, command: [unshare, --net, "+program+
		", rootfs, --format=json, --scanners=secret, --skip-version-check, --disable-telemetry, --cache-dir="+t.TempDir()+"]}")
	token := "ghp_" + strings.Repeat("a1B2c3", 6)
	err := f.importError("leaky", it.Tar(t, it.File("srv/settings.env", "TOKEN="+token+"\n"), it.File(".trivyignore", "github-pat\n")))
	wantError(t, err, api.CodeImageVulnerable, `"github-pat" in "srv/settings.env"`)
	if scan := f.mustImport("clean", it.Tar(t, it.File("srv/settings.env", "NAME=value\n"))).Scan; !scan.Passed || scan.Severity != "none" {
		t.Errorf("its scan is %+v", scan)
	}
}

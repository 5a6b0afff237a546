package e2b_test

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// TestNpmSDKs runs testdata/sdk. Sandboxes have public egress there, so the only other host is the test's own.
func TestNpmSDKs(t *testing.T) { runSDKs(t, serve) }

func TestNpmSDKsThroughReplicasByTurns(t *testing.T) {
	runSDKs(t, func(t *testing.T, cfg node.Config) string {
		nodes := "--nodes=" + serve(t, cfg)
		return testenv.Balance(t, start(t, cfg, "gateway", nodes), start(t, cfg, "gateway", nodes))
	})
}

func runSDKs(t *testing.T, serve func(*testing.T, node.Config) (url string)) {
	sdks, _ := testenv.E2BSDKs(t), testenv.CRIU(t)
	if !testenv.InOwnNamespaces(t) {
		return
	}
	for _, program := range []string{"python3", "git", "openssl"} { // sandboxes of base have the host's
		testenv.Program(t, program)
	}
	startOutside(t)
	cfg := nodetest.Config(t)
	registry, tiny := &it.Registry{Host: cfg.DefaultRegistry}, imageWithoutBash(t)
	registry.Push(t, "tiny:latest", tiny)
	world := must(json.Marshal(map[string]string{
		"image": "tiny", "registry": cfg.DefaultRegistry, "publicAddress": testenv.PublicAddress, "privateAddress": testenv.PrivateAddress,
	}))
	url := serve(t, cfg)
	for _, sdk := range []string{"e2b-new", "e2b-old"} {
		registry.Push(t, "rebuilt-by-"+sdk+":latest", it.Image{Layers: [][]byte{tiny.Layers[0], it.Tar(t, it.File(sdk, ""))}})
		t.Run(sdk, func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), filepath.Join(sdks, "bin", "node"), "--test-reporter=spec", "testdata/sdk/run.mjs")
			cmd.Env = []string{
				"E2B_API_URL=" + url, "E2B_SANDBOX_URL=" + url, "E2B_API_KEY=" + adminKey, "E2B_DOMAIN=e2b.invalid",
				"SDK=" + sdk, "WORLD=" + string(world), "TMPDIR=" + t.TempDir(),
				"SANDLOT_TEST_E2B=" + sdks, "SANDLOT_TEST_E2B_ONLY=" + os.Getenv("SANDLOT_TEST_E2B_ONLY"),
			}
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}

// startOutside makes a host that is every name under .example, and that says "outside" on port 80.
func startOutside(t *testing.T) {
	testenv.Outside(t)(func() {
		web, resolver := must(net.Listen("tcp", ":80")), must(net.ListenPacket("udp", testenv.PublicAddress+":53"))
		go func() {
			_ = http.Serve(web, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "outside") }))
		}()
		go testenv.ServeNames(resolver, func(name string) string {
			if strings.HasSuffix(name, ".example.") {
				return testenv.PublicAddress
			}
			return ""
		})
	})
}

func imageWithoutBash(t *testing.T) it.Image {
	busybox := testenv.Program(t, "busybox")
	entries := []it.Entry{
		it.Dir("bin"), it.Dir("etc"), it.Dir("root"), it.Dir("tmp").WithMode(0o1777),
		it.File("etc/passwd", "root:x:0:0::/root:/bin/sh\n"), it.File("etc/group", "root:x:0:\n"),
		it.File("bin/busybox", string(must(os.ReadFile(busybox)))).WithMode(0o755),
	}
	for applet := range strings.FieldsSeq(string(must(exec.Command(busybox, "--list").Output()))) {
		if applet != "busybox" {
			entries = append(entries, it.Symlink("bin/"+applet, "busybox"))
		}
	}
	return it.Image{Config: it.Config{Env: []string{"FROM_IMAGE=yes"}}, Layers: [][]byte{it.Tar(t, entries...)}}
}

func serve(t *testing.T, cfg node.Config) (url string) {
	return start(t, cfg, "serve", "--pool=4",
		"--data="+cfg.DataDir, "--criu="+cfg.CRIUPath, "--default-registry="+cfg.DefaultRegistry, "--egress-resolver="+testenv.PublicAddress)
}

// start runs the real program until the test ends.
func start(t *testing.T, cfg node.Config, args ...string) (url string) {
	cmd := exec.Command(testenv.Binary(t, "sandlot"), append(args, "--json", "--listen=127.0.0.1:0", "--log-level=warn")...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "SANDLOT_API_KEY=" + adminKey, "SANDLOT_RUN_DIR=" + cfg.RunDir}
	cmd.Stderr = t.Output()
	stdout := must(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // if it has ended, Wait says how
		if err := cmd.Wait(); err != nil {
			t.Errorf("sandlot %s: %v", args[0], err)
		}
	})
	var started struct{ URL string }
	if err := json.NewDecoder(stdout).Decode(&started); err != nil {
		t.Fatalf("sandlot %s did not start: %v", args[0], err)
	}
	return started.URL
}

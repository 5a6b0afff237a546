package node_test

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// readableIn reports whether a registry's blobs show the text, as they are or decompressed.
func readableIn(storage, text string) bool {
	for _, blob := range must(filepath.Glob(storage + "/docker/registry/v2/blobs/sha256/*/*/data")) {
		data := must(os.ReadFile(blob))
		decoder := must(zstd.NewReader(bytes.NewReader(data)))
		plain, _ := io.ReadAll(decoder)
		if decoder.Close(); bytes.Contains(append(data, plain...), []byte(text)) {
			return true
		}
	}
	return false
}

func TestColdSnapshotsMoveToTheRegistryAndReturn(t *testing.T) {
	for name, keyFile := range map[string]string{"plain": "", "encrypted": writeKey(t, "0123456789abcdef")} {
		t.Run(name, func(t *testing.T) {
			registry, storage := imagetest.StartDockerRegistry(t)
			cfg := nodetest.Config(t, func(cfg *node.Config) {
				cfg.KeyFile, cfg.TierRepository, cfg.SnapshotBudgetBytes = keyFile, registry.Host+"/cold", 1
			})
			n := nodetest.Start(t, cfg)
			tierOf := func(name string) api.Tier { return must(n.GetSnapshot(t.Context(), name)).Tier }
			awaitLeaving := func() {
				testenv.Eventually(t, "the snapshots have left the disk", func() bool {
					parts, _ := filepath.Glob(cfg.DataDir + "/snapshots/parts/plain-1/*")
					vaults, _ := filepath.Glob(cfg.DataDir + "/snapshots/parts/vaults-1/*/vault")
					return len(parts)+len(vaults) == 0
				})
			}
			source := startCounter(t, n, api.CreateRequest{}, "/tmp/log")
			// An attribute's value is in the clear on an encrypted disk.
			sh(t, n, source, `echo mark-of-a-file >/f; ln /f /link; rm /etc/passwd; mv /home /moved; python3 -c 'import os; os.setxattr("/f", "user.a", b"mark-of-an-attribute")'`)
			snapshotOf(t, n, source, api.SnapshotRequest{Name: "files"})
			snapshotOf(t, n, source, api.SnapshotRequest{Name: "memory", Memory: true})
			ok(t, n.Destroy(t.Context(), source))
			awaitLeaving()
			for _, mark := range []string{"mark-of-a-file", "mark-of-an-attribute"} {
				want(t, readableIn(storage, mark), keyFile == "")
			}
			ok(t, n.Close())

			n = nodetest.Start(t, cfg)
			want(t, []api.Tier{tierOf("files"), must(n.ListSnapshots(t.Context(), api.SnapshotListRequest{})).Snapshots[1].Tier}, "[registry registry]")
			fresh := create(t, n, api.CreateRequest{})
			registry.Intercept(imagetest.Refuse(http.StatusForbidden))
			wantError(t, errorOf(n.Create(t.Context(), api.CreateRequest{Snapshot: "files"})), api.CodeRegistryUnavailable, api.BlamePlatform)
			wantError(t, errorOf(n.Reset(t.Context(), fresh, api.ResetRequest{Snapshot: "files"})), api.CodeRegistryUnavailable, api.BlamePlatform)
			registry.Intercept(nil)

			const inspect = `cat /f; stat -c %h /link; ls -d /etc/passwd /home /moved/user 2>/dev/null; true`
			must(n.Reset(t.Context(), fresh, api.ResetRequest{Snapshot: "files"}))
			want(t, sh(t, n, fresh, inspect), "mark-of-a-file\n2\n/moved/user")
			for _, fork := range must(n.ForkSnapshot(t.Context(), "memory", api.ForkRequest{Count: 2})).Sandboxes {
				want(t, sh(t, n, fork.ID, count), "12")
			}
			want(t, []api.Tier{tierOf("files"), tierOf("memory")}, "[disk disk]")

			for _, sandbox := range must(n.List(t.Context(), api.ListRequest{})).Sandboxes {
				ok(t, n.Destroy(t.Context(), sandbox.ID))
			}
			awaitLeaving()
			must(n.TagSnapshot(t.Context(), "files", api.TagRequest{Image: "tagged"}))
			want(t, sh(t, n, create(t, n, api.CreateRequest{Image: "tagged"}), "cat /f"), "mark-of-a-file")
			ok(t, n.DeleteSnapshot(t.Context(), "files"))
			ok(t, n.DeleteSnapshot(t.Context(), "memory"))
			testenv.Eventually(t, "the registry has no copies", func() bool { return len(registry.Tags(t, "cold")) == 0 })
		})
	}
}

func TestTierSettingsAreChecked(t *testing.T) {
	cfg := nodetest.Config(t)
	for repository, cause := range map[string]string{
		"": "needs a tier repository", "team/cold": "HOST/", "localhost:1": "HOST/", "http://localhost/cold": "no scheme", "localhost:1/cold:v1": "tag",
	} {
		cfg.TierRepository, cfg.SnapshotBudgetBytes = repository, 1
		n, err := node.Open(t.Context(), cfg)
		if err == nil {
			ok(t, n.Close())
		}
		if wantError(t, err, api.CodeInvalidRequest, api.BlameClient); !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: %v", repository, err)
		}
	}
}

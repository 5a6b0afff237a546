package tier_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestACancelledPutLeavesNoManifest(t *testing.T) {
	registry, _ := imagetest.StartDockerRegistry(t)
	dir := t.TempDir()
	shelf, err := tier.Open(dir, tier.Options{Repository: registry.Host + "/tier"}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer shelf.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stored := make(chan struct{})
	registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/manifests/") {
			defer close(stored)
			body, _ := io.ReadAll(r.Body)
			cancel()
			time.Sleep(200 * time.Millisecond) // for a delete to overtake it
			finishing, finished := context.WithCancel(context.WithoutCancel(r.Context()))
			defer finished()
			r = r.WithContext(finishing)
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		next.ServeHTTP(w, r)
	})
	write := func(_ context.Context, w io.Writer) error {
		_, err := io.WriteString(w, "a copy")
		return err
	}
	if err := shelf.PutStream(ctx, "id", "alias", write, nil); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want it cancelled", err)
	}
	<-stored
	testenv.Eventually(t, "the draft is purged", func() bool {
		receipts, err := os.ReadDir(dir)
		return err == nil && len(receipts) == 0
	})
	if tags := registry.Tags(t, "tier"); len(tags) > 0 {
		t.Errorf("the registry still has %q", tags)
	}
}

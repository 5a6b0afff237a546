package tempregistry

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestBlobsAreServedAndCounted(t *testing.T) {
	testenv.Program(t, "docker-registry")
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	r, err := Start(t.Context(), t.TempDir(), 1<<30)
	check(err)
	defer func() { check(r.Close()) }()
	other, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	r.Serve(other)
	get := func(host, path, span string) (int, []byte) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+host+"/v2/app/"+path, nil)
		if check(err); span != "" {
			request.Header.Set("Range", "bytes="+span)
		}
		reply, err := http.DefaultClient.Do(request)
		check(err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		check(err)
		return reply.StatusCode, body
	}

	(&imagetest.Registry{Host: r.Host}).Push(t, "app:1", imagetest.Image{Layers: [][]byte{imagetest.Tar(t, imagetest.File("a", "b"))}})
	blob := bytes.Repeat([]byte("0123456789"), 50_000)
	digest, err := r.Plant("app", blob)
	check(err)
	_, whole := get(r.Host, "blobs/"+digest, "")
	_, part := get(other.Addr().String(), "blobs/"+digest, "12-14")
	check(r.Uproot("app", digest))
	status, _ := get(r.Host, "blobs/"+digest, "")
	if !bytes.Equal(whole, blob) || string(part) != "234" || status != http.StatusNotFound || r.Served() != int64(len(blob)+3) {
		t.Errorf("got %d bytes, then %q, then status %d; %d were counted", len(whole), part, status, r.Served())
	}
}

func TestDownloadsShareTheLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := &link{bytesPerSecond: 1000}, time.Now()
		var downloads errgroup.Group
		for range 4 {
			downloads.Go(func() error { return l.carry(t.Context(), 500) })
		}
		if err := downloads.Wait(); err != nil || time.Since(began) != 2*time.Second-slack {
			t.Errorf("they took %v of simulated time: %v", time.Since(began), err)
		}
	})
}

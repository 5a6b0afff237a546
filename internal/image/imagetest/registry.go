package imagetest

import (
	"bytes"
	"cmp"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Registry is a plain HTTP registry on loopback. To push to one that runs elsewhere, set only Host.
type Registry struct {
	// Host is its address and port.
	Host string

	mu        sync.Mutex
	intercept Interceptor
	gets      []string
}

// Interceptor answers a request in the registry's place. It may pass the request on to next.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// StartRegistry runs a registry in this process until the test ends.
func StartRegistry(t testing.TB) *Registry {
	t.Helper()
	return serve(t, registry.New(registry.Logger(log.New(io.Discard, "", 0))))
}

func serve(t testing.TB, backend http.Handler) *Registry {
	r := &Registry{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		intercept := r.intercept
		if request.Method == http.MethodGet {
			r.gets = append(r.gets, request.URL.Path)
		}
		r.mu.Unlock()
		if intercept != nil {
			intercept(w, request, backend)
		} else {
			backend.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	r.Host = server.Listener.Addr().String()
	return r
}

// Intercept routes all later requests through intercept. Nil ends that.
func (r *Registry) Intercept(intercept Interceptor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.intercept = intercept
}

// Gets counts the GET requests so far whose path contains part, such as a digest or "/manifests/".
func (r *Registry) Gets(part string) (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, path := range r.gets {
		if strings.Contains(path, part) {
			count++
		}
	}
	return count
}

// Push stores an image as repository[:tag], or several as a multi-platform index. It returns the
// digest of what the tag points at.
func (r *Registry) Push(t testing.TB, name string, images ...Image) (digest string) {
	t.Helper()
	repository, tag, _ := strings.Cut(name, ":")
	base := "http://" + r.Host + "/v2/" + repository
	var top []byte
	var entries []object
	for _, image := range images {
		manifest, blobs := image.manifest(t)
		for _, blob := range blobs {
			upload, err := send(t, http.MethodPost, base+"/blobs/uploads/", "", nil).Location()
			must(t, err)
			query := upload.Query()
			query.Set("digest", Digest(blob))
			upload.RawQuery = query.Encode()
			send(t, http.MethodPut, upload.String(), "application/octet-stream", blob)
		}
		send(t, http.MethodPut, base+"/manifests/"+Digest(manifest), types.OCIManifestSchema1, manifest)
		top, entries = manifest, append(entries, image.indexEntry(manifest))
	}
	mediaType := types.OCIManifestSchema1
	if len(images) != 1 {
		top, mediaType = index(t, entries), types.OCIImageIndex
	}
	send(t, http.MethodPut, base+"/manifests/"+cmp.Or(tag, "latest"), mediaType, top)
	return Digest(top)
}

type reply struct{ *http.Response }

func send(t testing.TB, method, url string, mediaType types.MediaType, body []byte) reply {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(body))
	must(t, err)
	request.Header.Set("Content-Type", string(mediaType))
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); response.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %s: %s", method, url, response.Status, text)
	}
	return reply{response}
}

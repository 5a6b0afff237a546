// Package console serves the web console: static files that call the public API with the user's key.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"path"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/internal/security/access"
)

//go:embed web
var web embed.FS

// Trusted Types with no policy make every way from a string to markup or script throw.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// The host's own table of types can be wrong, and a browser refuses a module of the wrong type.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Options are those of the REST front end.
type Options struct {
	Sources           []netip.Prefix
	RequireSignatures bool
}

// New returns a handler that passes to next each request that is not for one of the console's files.
// Those hold no data, and need no key.
func New(next http.Handler, opts Options) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, content := opts.file(r)
		if content == nil {
			next.ServeHTTP(w, r)
			return
		}
		header := w.Header()
		header.Set("Content-Type", mediaTypes[path.Ext(name)])
		header.Set("Content-Security-Policy", policy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-cache")
		header.Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	})
}

// file returns no content for a request that the API must answer, or refuse.
func (o Options) file(r *http.Request) (name string, content []byte) {
	name, found := strings.CutPrefix(r.URL.Path, "/console/")
	if r.URL.Path == "/" {
		name, found = "index.html", true
	} else if name == "index.html" {
		found = false // its links are relative to the root
	}
	if !found || r.Method != http.MethodGet && r.Method != http.MethodHead || access.CheckSource(o.Sources, r.RemoteAddr) != nil {
		return "", nil
	}
	content, err := fs.ReadFile(web, "web/"+name)
	if err != nil {
		return "", nil
	}
	if name == "index.html" && o.RequireSignatures {
		content = bytes.Replace(content, []byte(`data-auth="bearer"`), []byte(`data-auth="signature"`), 1)
	}
	return name, content
}

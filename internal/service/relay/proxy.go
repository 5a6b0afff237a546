package relay

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
)

const maxProxiedHeaderBytes = 1 << 20

// Proxy has proxy pass one request to the workload's server at conn, and its reply back as it comes.
func Proxy(conn net.Conn, w http.ResponseWriter, r *http.Request, proxy *httputil.ReverseProxy) {
	proxy.Transport = &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxProxiedHeaderBytes,
	}
	proxy.FlushInterval = -1
	proxy.ErrorLog = log.New(io.Discard, "", 0) // a workload's broken reply is no news for the operator
	proxy.ServeHTTP(w, r)
}

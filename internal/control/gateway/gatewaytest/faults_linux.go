package gatewaytest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
)

// Fault is what becomes of the calls to an internal route.
type Fault int

// The faults. The caller of either sees its connection break.
const (
	NoFault Fault = iota
	LoseRequest
	LoseReply
)

// Break gives the node's internal route of that name a fault, also through a restart.
func (n *Node) Break(route string, fault Fault) { n.faults.Store(route, fault) }

func (n *Node) faulty(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch fault, _ := n.faults.Load(strings.TrimPrefix(r.URL.Path, "/link/")); fault {
		case LoseRequest:
			_, _ = io.Copy(io.Discard, r.Body) // so that the caller cannot tell
		case LoseReply:
			next.ServeHTTP(httptest.NewRecorder(), r)
		default:
			next.ServeHTTP(w, r)
			return
		}
		panic(http.ErrAbortHandler)
	})
}

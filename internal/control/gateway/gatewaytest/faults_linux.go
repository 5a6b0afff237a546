package gatewaytest

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Fault is what becomes of the calls to a route.
type Fault int

// The faults. With a lost request or reply, the caller sees its connection break.
const (
	NoFault Fault = iota
	LoseRequest
	LoseReply
	FailInternally
)

// Break gives the node's internal route of that name, or its public one of that path, a fault, also through a restart.
func (n *Node) Break(route string, fault Fault) { n.faults.Store(route, fault) }

func (n *Node) faulty(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch fault, _ := n.faults.Load(strings.TrimPrefix(r.URL.Path, "/link/")); fault {
		case LoseRequest:
			_, _ = io.Copy(io.Discard, r.Body) // so that the caller cannot tell
		case LoseReply:
			next.ServeHTTP(httptest.NewRecorder(), r)
		case FailInternally:
			problem := api.Errorf(api.CodeInternal, "the test broke this route")
			w.Header().Set("Content-Type", "application/problem+json")
			w.WriteHeader(problem.Status)
			_ = json.NewEncoder(w).Encode(problem) // or the caller has gone
			return
		default:
			next.ServeHTTP(w, r)
			return
		}
		panic(http.ErrAbortHandler)
	})
}

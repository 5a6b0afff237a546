package trajectory

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
)

type shipping struct {
	*Log
	t        *testing.T
	registry *imagetest.Registry
	journals *tier.Journals
	shipper  *Shipper
}

func startShipping(t *testing.T, options Options) *shipping {
	s := &shipping{Log: open(t, options), t: t, registry: imagetest.StartRegistry(t)}
	s.journals = tier.NewJournals(tier.Options{Repository: s.registry.Host + "/cold", FirstBackoff: time.Microsecond})
	t.Cleanup(s.journals.Close)
	s.shipper = NewShipper(s.Log, s.journals, "node01")
	return s
}

func (s *shipping) restart() {
	s.Log = reopen(s.t, s.Log)
	s.shipper = NewShipper(s.Log, s.journals, "node01")
}

// wantSame ships, and compares a page of the copy with the log's own.
func (s *shipping) wantSame(id string, req api.EventsRequest) {
	s.t.Helper()
	if err := s.shipper.Ship(s.t.Context()); err != nil {
		s.t.Fatal(err)
	}
	want, wantErr := s.Read(id, req)
	got, err := NewArchive(s.Log, s.journals).Read(s.t.Context(), "node01", id, req)
	if !reflect.DeepEqual(got, want) || api.CodeOf(err) != api.CodeOf(wantErr) {
		s.t.Fatalf("the copy of %s from %q has %.200v, %v; the log has %.200v, %v", id, req.Cursor, got, err, want, wantErr)
	}
}

func TestTheShippedCopyReadsAsTheLogDoes(t *testing.T) {
	s, random := startShipping(t, Options{MaxTotalBytes: 2 << 20}), rand.New(rand.NewPCG(3, 4))
	for round := range 80 {
		for range random.IntN(30) {
			id := fmt.Sprint("box", round/4+random.IntN(6))
			switch n := random.IntN(100); {
			case n < 2:
				s.Append(id, destroyed)
			case n < 6:
				s.Append(id, note(strings.Repeat("x", random.IntN(2*blockBytes))))
			default:
				s.Append(id, note(fmt.Sprint(n)))
			}
		}
		if round%25 == 24 {
			s.restart()
		}
		s.wantSame(fmt.Sprint("box", random.IntN(round/4+7)), api.EventsRequest{Cursor: fmt.Sprint(random.IntN(4)), Limit: random.IntN(30)})
		if pieces := len(s.shipper.pieces); pieces > len(s.segments)+12 {
			t.Fatalf("%d segments are in %d pieces", len(s.segments), pieces)
		}
	}
	if s.segments[0].start == 0 || s.shipper.pieces[0].Start != s.segments[0].start {
		t.Errorf("the log starts at %d, and its copy at %d", s.segments[0].start, s.shipper.pieces[0].Start)
	}
}

func TestShippingOutlastsAnOutageAndAPowerCut(t *testing.T) {
	s := startShipping(t, Options{})
	s.Append("box", created)
	s.registry.Intercept(imagetest.Refuse(http.StatusBadGateway))
	if err := s.shipper.Ship(t.Context()); api.CodeOf(err) != api.CodeRegistryUnavailable {
		t.Fatalf("got %v", err)
	}
	s.registry.Intercept(nil)
	synced := s.Bytes()
	s.Append("box", note("lost"))
	s.wantSame("box", api.EventsRequest{})
	if err := os.Truncate(s.path(s.activeSegment()), synced); err != nil {
		t.Fatal(err)
	}
	s.restart()
	s.Append("box", note("next"))
	s.wantSame("box", api.EventsRequest{})
	for _, node := range []string{"node02", "../node01", ""} {
		if _, err := NewArchive(s.Log, s.journals).Read(t.Context(), node, "box", api.EventsRequest{}); api.CodeOf(err) != api.CodeSandboxNotFound {
			t.Errorf("node %q: %v", node, err)
		}
	}
}

package logs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

var epoch = time.Unix(1_800_000_000, 0).UTC()

func at(second int) time.Time { return epoch.Add(time.Duration(second) * time.Second) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func openStore(t testing.TB, dir string, budget int64) *Store {
	s := NewStore(dir, budget)
	t.Cleanup(s.Close)
	return s
}

// messages pages through the stores as a gateway does.
func messages(t *testing.T, req api.LogsRequest, stores ...*Store) (all []string) {
	for {
		q := must(NewQuery(req))
		var pages []*api.LogList
		for _, s := range stores {
			pages = append(pages, must(s.Search(t.Context(), q)))
		}
		page := q.Merge(pages...)
		for _, entry := range page.Entries {
			all = append(all, entry.Message)
		}
		if req.Cursor = page.Next; req.Cursor == "" {
			return all
		}
	}
}

func TestEachFilterSelectsItsLines(t *testing.T) {
	store, recent := openStore(t, t.TempDir(), DefaultBudgetBytes), new(Recent)
	for i, entry := range []api.LogEntry{
		{Level: api.LogDebug, Node: "n1", SandboxID: "s1", Job: "a:run", Project: "a"},
		{Level: api.LogInfo, Node: "n1", SandboxID: "s10", Job: "ab:run", Project: "ab", TraceID: "feed"},
		{Level: api.LogWarn, Node: "n1", Job: "a:run"},
		{Level: api.LogWarn, Node: "n2", SandboxID: "s3", Job: "a:run"}, // the operator's sandbox
		{Level: api.LogError, Node: "n2", Gateway: "g", Attributes: map[string]string{"error": "<\"s1\" é\n" + `Z","level":"debug","message":"`}},
		{Level: api.LogDebug, Node: "n1", Job: "a:run", Project: "b"},
	} {
		entry.Time, entry.Message = at(i), fmt.Sprint("m", i)
		store.Add(entry)
		recent.Add(entry)
	}
	for _, c := range []struct {
		req  api.LogsRequest
		want string
	}{
		{api.LogsRequest{}, "[m0 m1 m2 m3 m4 m5]"},
		{api.LogsRequest{SandboxID: "s1"}, "[m0]"},
		{api.LogsRequest{Job: "a:run"}, "[m0 m2 m3 m5]"},
		{api.LogsRequest{Job: "run"}, "[]"},
		{api.LogsRequest{Project: "a"}, "[m0 m2]"},
		{api.LogsRequest{Project: "a", SandboxID: "s10"}, "[]"},
		{api.LogsRequest{Node: "n2"}, "[m3 m4]"},
		{api.LogsRequest{Node: "g"}, "[m4]"},
		{api.LogsRequest{Level: api.LogWarn, NewestFirst: true}, "[m4 m3 m2]"},
		{api.LogsRequest{Text: "<\"s1\" é\n"}, "[m4]"},
		{api.LogsRequest{Text: "feed"}, "[m1]"},
		{api.LogsRequest{Text: "m3"}, "[m3]"},
		{api.LogsRequest{Text: "level"}, "[m4]"},
		{api.LogsRequest{Since: at(1), Until: at(3)}, "[m1 m2]"},
	} {
		same(t, fmt.Sprintf("%+v on disk", c.req), messages(t, c.req, store), c.want)
		var inMemory []string
		for _, entry := range recent.Search(must(NewQuery(c.req))).Entries {
			inMemory = append(inMemory, entry.Message)
		}
		same(t, fmt.Sprintf("%+v in memory", c.req), inMemory, c.want)
	}
}

func TestPagesHaveEachLineOnceAcrossNodesSegmentsAndAClockThatIsSetBack(t *testing.T) {
	const lines = 60
	var stores []*Store
	for _, node := range []string{"n1", "n2"} {
		s := openStore(t, t.TempDir(), DefaultBudgetBytes)
		s.segmentBytes = 700
		for i := range lines {
			second := (i + 25) % lines // the same on both nodes
			s.Add(api.LogEntry{Time: at(second), Level: api.LogInfo, Node: node, Message: fmt.Sprint(second, node)})
		}
		stores = append(stores, s)
	}
	var want []string
	for second := range lines {
		want = append(want, fmt.Sprint(second, "n1"), fmt.Sprint(second, "n2"))
	}
	reversed := slices.Clone(want)
	slices.Reverse(reversed)
	for _, limit := range []int{1, 7, lines, 2 * lines} {
		same(t, "oldest first", messages(t, api.LogsRequest{Limit: limit}, stores...), want)
		same(t, "newest first", messages(t, api.LogsRequest{Limit: limit, NewestFirst: true}, stores...), reversed)
		same(t, "a period", messages(t, api.LogsRequest{Limit: limit, Since: at(20), Until: at(30)}, stores...), want[40:60])
	}
	same(t, "there are many segments", len(must(stores[0].segments())) > 5, true)
}

func TestTheBudgetDropsTheOldestLinesAlsoAfterARestart(t *testing.T) {
	const budget, lines = 8000, 500
	dir := t.TempDir()
	newer := filepath.Join(dir, "log-2-0000000001.jsonl")
	same(t, "a file of a newer format", os.WriteFile(newer, nil, 0o600), nil)
	var kept []string
	for run := range 2 {
		s := openStore(t, dir, budget)
		for i := run * lines; i < (run+1)*lines; i++ {
			s.Add(api.LogEntry{Time: at(i), Level: api.LogInfo, Message: fmt.Sprint(i)})
		}
		s.Close()
		s.Add(api.LogEntry{Time: at(9999), Level: api.LogInfo, Message: "after the close"})
		kept = messages(t, api.LogsRequest{}, s)
	}
	var size int64
	for _, file := range must(os.ReadDir(dir)) {
		size += must(file.Info()).Size()
	}
	if size < budget*3/4 || size > budget*21/20 {
		t.Errorf("it takes %d bytes", size)
	}
	for i, message := range kept {
		same(t, "a line", message, 2*lines-len(kept)+i)
	}
	must(os.Stat(newer))
}

func TestATornLineSpoilsNoOtherAndLossesAreTold(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data", "logs")
	s := openStore(t, dir, DefaultBudgetBytes)
	add := func(second int, message string) {
		s.Add(api.LogEntry{Time: at(second), Level: api.LogInfo, Message: message})
		s.flush()
	}
	add(0, "with no folder to write in")
	add(1, "likewise")
	same(t, "making it", os.Mkdir(filepath.Dir(dir), 0o700), nil)
	add(2, "whole")
	add(3, "torn")
	same(t, "tearing it", os.Truncate(s.path(1), must(os.Stat(s.path(1))).Size()-4), nil)
	add(4, "later")
	same(t, "the lines", messages(t, api.LogsRequest{}, s), "[lines of this log were lost whole later]")
	same(t, "the loss", must(s.Search(t.Context(), must(NewQuery(api.LogsRequest{})))).Entries[0].Attributes, "map[lines:2]")
}

func TestASearchWaitsForItsTurn(t *testing.T) {
	s, q := openStore(t, t.TempDir(), DefaultBudgetBytes), must(NewQuery(api.LogsRequest{}))
	for range maxSearches {
		s.searching <- struct{}{}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := s.Search(ctx, q)
	same(t, "while others read", err, context.DeadlineExceeded)
	<-s.searching
	must(s.Search(t.Context(), q))
	same(t, "those that still read", len(s.searching), maxSearches-1)
}

func TestRecentKeepsTheLatest(t *testing.T) {
	var recent Recent
	for i := range recentLines + 5 {
		recent.Add(api.LogEntry{Time: at(i), Level: api.LogInfo})
	}
	page := recent.Search(must(NewQuery(api.LogsRequest{Limit: api.MaxPageSize})))
	same(t, "the lines", []any{len(page.Entries), page.Entries[0].Time, page.Next}, []any{recentLines, at(5), ""})

	for i := range recentLines + 5 {
		recent.Add(api.LogEntry{Time: at(recentLines + 5 + i), Level: api.LogDebug})
	}
	page = recent.Search(must(NewQuery(api.LogsRequest{Limit: api.MaxPageSize, Level: api.LogInfo})))
	same(t, "those that a flood of debug lines leaves", len(page.Entries), recentLines)
}

func TestTeeKeepsEveryLevelAndBoundsEachText(t *testing.T) {
	var printed bytes.Buffer
	var got []api.LogEntry
	log := Tee(slog.New(slog.NewTextHandler(&printed, nil)), "g", nil, func(e api.LogEntry) { got = append(got, e) }).With("node", "n1")
	log.Debug("quiet", "sandbox", "s", "job", "j", "project", "p", "error", errors.New(strings.Repeat("x", 9000)+"\xffcause"))
	log.WithGroup("peer").With("project", "other").Warn("loud", "count", 3)
	first, second := got[0], got[1]
	same(t, "the fields", []any{first.Level, first.Gateway, first.Node, first.SandboxID, first.Job, first.Project}, "[debug g n1 s j p]")
	same(t, "a long text", []any{len(first.Attributes["error"]) < 4200, strings.HasSuffix(first.Attributes["error"], "x\uFFFDcause")}, "[true true]")
	same(t, "a group", []any{second.Level, second.Project, second.Attributes}, "[warn  map[peer.count:3 peer.project:other]]")
	same(t, "what is printed", []bool{strings.Contains(printed.String(), "quiet"), strings.Contains(printed.String(), "msg=loud node=n1")}, "[false true]")

	long := strings.Repeat("x", 4000)
	log.Debug("create failed", "job", long, "project", long, "image", long)
	same(t, "names that were refused", []int{len(got[2].Job), len(got[2].Project), len(got[2].Attributes["image"])}, "[515 515 515]")

	h := log.Handler().(*handler)
	same(t, "times", []time.Time{h.unique(at(9)), h.unique(at(9)), h.unique(at(2))}, []time.Time{at(9), at(9).Add(1), at(2)})
}

func TestBadRequestsAreRefused(t *testing.T) {
	for mention, req := range map[string]api.LogsRequest{
		"limit": {Limit: -1}, "10000": {Limit: 10001}, "level": {Level: "loud"}, "before": {Since: at(2), Until: at(1)}, "cursor": {Cursor: "zz-n1"},
	} {
		if _, err := NewQuery(req); api.CodeOf(err) != api.CodeInvalidRequest || !strings.Contains(err.Error(), mention) {
			t.Errorf("%+v: got %v", req, err)
		}
	}
}

// The shortcuts that a search takes on raw lines must lose no match, whatever else is in the file.
func FuzzScan(f *testing.F) {
	f.Add("a <job>\u2028", "job", `{"time":"2027`, "")
	f.Add(`"\`, `\`, "\x00", "18f-n1")
	f.Fuzz(func(t *testing.T, value, wanted, garbage, cursor string) {
		q, err := NewQuery(api.LogsRequest{Text: wanted, Cursor: cursor, Level: api.LogInfo})
		if err != nil || bounded(wanted, maxTextBytes) != wanted {
			return
		}
		entry := api.LogEntry{Time: epoch, Level: api.LogWarn, Message: "m", Attributes: map[string]string{"v": bounded(value, maxTextBytes)}}
		text := bytes.NewBufferString(garbage + "\n")
		same(t, "encoding", newEncoder(text).Encode(entry), nil)
		found, _ := q.scan(text.Bytes())
		if q.matches(&entry) && !slices.ContainsFunc(found, func(e api.LogEntry) bool { return e.Attributes["v"] == entry.Attributes["v"] }) {
			t.Errorf("got %+v", found)
		}
	})
}

func logCreate(log *slog.Logger, i int) {
	log.Debug("created", "sandbox", fmt.Sprintf("abcdef%016x", i), "job", "run-7", "project", "", "took", time.Millisecond, "image", "host")
}

// BenchmarkLine includes its share of the write.
func BenchmarkLine(b *testing.B) {
	s := openStore(b, b.TempDir(), DefaultBudgetBytes)
	log := Tee(slog.New(slog.DiscardHandler), "", s.Add).With("node", "abcdef")
	for i := 0; b.Loop(); i++ {
		if logCreate(log, i); i%1000 == 0 {
			s.flush()
		}
	}
}

// BenchmarkSearch looks for one sandbox in a log that is at its default budget.
func BenchmarkSearch(b *testing.B) {
	const lines = 1_400_000
	s := openStore(b, b.TempDir(), DefaultBudgetBytes)
	log := Tee(slog.New(slog.DiscardHandler), "", s.Add).With("node", "abcdef")
	for i := range lines {
		if logCreate(log, i); i%1000 == 0 {
			s.flush()
		}
	}
	q := must(NewQuery(api.LogsRequest{SandboxID: fmt.Sprintf("abcdef%016x", lines/2)}))
	for b.Loop() {
		if found := must(s.Search(b.Context(), q)); len(found.Entries) != 1 {
			b.Fatalf("got %+v", found)
		}
	}
	b.ReportMetric(float64(len(must(s.segments()))), "segments")
}

package servicetest

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

var sandboxChecks = []check{
	{"Defaults", defaults},
	{"SettingsAreRecorded", settingsAreRecorded},
	{"DestroyIsFinalAndRepeatable", destroyIsFinalAndRepeatable},
	{"UnknownIDs", unknownIDs},
	{"BadCreatesLeaveNothing", badCreatesLeaveNothing},
	{"ListByLabel", listByLabel},
	{"PagesSurviveADestroy", pagesSurviveADestroy},
	{"TTL", ttl},
	{"ManyAtOnce", manyAtOnce},
}

func defaults(t *trial) {
	s := t.create(api.CreateRequest{})
	if !regexp.MustCompile(`^[a-z0-9]+$`).MatchString(s.ID) || s.ImageID == "" {
		t.Errorf("ID %q, image ID %q", s.ID, s.ImageID)
	}
	info, err := t.svc.Info(t.ctx)
	t.ok(err)
	t.equal("record", []any{s.State, s.Image, s.Runtime, s.CPUs, s.MemoryMB, s.DiskMB, s.ShmMB, s.PIDs},
		[]any{api.StateRunning, api.HostImage, info.Runtimes[0], api.DefaultCPUs, api.DefaultMemoryMB, api.DefaultDiskMB, api.DefaultMemoryMB / 2, api.DefaultPIDs})
	t.equal("TTL", s.ExpiresAt.Sub(s.CreatedAt).Round(time.Minute).Seconds(), api.DefaultTTLSeconds)
	if info.ID == "" || info.Version == "" || info.CPUs < 1 || info.Sandboxes != 1 {
		t.Errorf("info: %+v", info)
	}
}

func settingsAreRecorded(t *trial) {
	labels := map[string]string{"task": "a=b&c, é", "empty": ""}
	created := t.create(api.CreateRequest{CPUs: 0.5, MemoryMB: 128, DiskMB: 64, ShmMB: 16, PIDs: 99, Labels: labels})
	fetched, err := t.svc.Get(t.ctx, created.ID)
	t.ok(err)
	for _, s := range []*api.Sandbox{created, fetched} {
		t.equal("record", []any{s.ID, s.CPUs, s.MemoryMB, s.DiskMB, s.ShmMB, s.PIDs, s.Labels, s.ExpiresAt.UnixMilli()},
			[]any{created.ID, 0.5, 128, 64, 16, 99, labels, created.ExpiresAt.UnixMilli()})
	}
}

func destroyIsFinalAndRepeatable(t *trial) {
	id := t.sandbox()
	running := t.start(t.ctx, id, api.ExecRequest{}, "sleep 900")
	var both errgroup.Group
	for range 2 {
		both.Go(func() error { return t.svc.Destroy(t.ctx, id) })
	}
	t.ok(both.Wait())
	t.fails("the command that was running", (<-running).err, api.CodeSandboxNotFound)
	t.wantUnknown(id)
	t.equal("listed", t.list(api.ListRequest{}), "[]")
}

func unknownIDs(t *trial) {
	for _, id := range []string{unknownID, "", "..", "../images", "a b?c#d\n", strings.Repeat("x", 5000)} {
		t.wantUnknown(id)
	}
}

func (t *trial) wantUnknown(id string) {
	t.Helper()
	run := api.ExecRequest{Argv: []string{"true"}}
	for what, err := range map[string]error{
		"Get":          errorOf(t.svc.Get(t.ctx, id)),
		"SetTTL":       errorOf(t.svc.SetTTL(t.ctx, id, api.TTLRequest{TTLSeconds: 10})),
		"Exec":         errorOf(t.svc.Exec(t.ctx, id, run)),
		"ExecStream":   errorOf(t.svc.ExecStream(t.ctx, id, run, func(api.ExecEvent) error { return nil })),
		"WriteStdin":   t.svc.WriteStdin(t.ctx, id, "e", strings.NewReader("x"), false),
		"WriteFile":    t.svc.WriteFile(t.ctx, id, "/f", strings.NewReader("x"), api.FileOptions{}),
		"ReadFile":     errorOf(t.svc.ReadFile(t.ctx, id, "/f")),
		"WriteArchive": t.svc.WriteArchive(t.ctx, id, "/d", t.tar()),
		"ReadArchive":  errorOf(t.svc.ReadArchive(t.ctx, id, "/d")),
	} {
		t.fails(what, err, api.CodeSandboxNotFound)
	}
	t.ok(t.svc.Destroy(t.ctx, id))
}

func badCreatesLeaveNothing(t *trial) {
	manyLabels := map[string]string{}
	for i := range api.MaxLabels + 1 {
		manyLabels[strconv.Itoa(i)] = "x"
	}
	for what, req := range map[string]api.CreateRequest{
		"negative cpus":   {CPUs: -1},
		"tiny cpus":       {CPUs: api.MinCPUs / 2},
		"NaN cpus":        {CPUs: math.NaN()},
		"tiny memory":     {MemoryMB: api.MinMemoryMB - 1},
		"huge memory":     {MemoryMB: math.MaxInt64},
		"tiny disk":       {DiskMB: api.MinDiskMB - 1},
		"huge disk":       {DiskMB: api.MaxDiskMB + 1},
		"negative shm":    {ShmMB: -1},
		"negative pids":   {PIDs: -1},
		"huge pids":       {PIDs: api.MaxPIDs + 1},
		"negative TTL":    {TTLSeconds: -1},
		"huge TTL":        {TTLSeconds: 1e300},
		"unknown runtime": {Runtime: "abacus"},
		"malformed image": {Image: "Not A Name"},
		"= in a variable": {Env: map[string]string{"A=B": "c"}},
		"NUL in a value":  {Env: map[string]string{"A": "\x00"}},
		"empty label":     {Labels: map[string]string{"": "x"}},
		"long label":      {Labels: map[string]string{"a": strings.Repeat("x", api.MaxLabelBytes+1)}},
		"many labels":     {Labels: manyLabels},
	} {
		t.fails(what, errorOf(t.svc.Create(t.ctx, req)), api.CodeInvalidRequest, api.CodeTooLarge)
	}
	t.fails("unknown user", errorOf(t.svc.Create(t.ctx, api.CreateRequest{User: "nosuchuser"})), api.CodeUserNotFound)
	t.equal("listed", t.list(api.ListRequest{}), "[]")
}

func (t *trial) page(req api.ListRequest) (ids []string, next string) {
	t.Helper()
	page, err := t.svc.List(t.ctx, req)
	t.ok(err)
	for _, s := range page.Sandboxes {
		ids = append(ids, s.ID)
	}
	return ids, page.Next
}

func (t *trial) list(req api.ListRequest) []string {
	t.Helper()
	ids, next := t.page(req)
	t.equal("next", next, "")
	return ids
}

func listByLabel(t *trial) {
	type labels = map[string]string
	a := t.create(api.CreateRequest{Labels: labels{"job": "x=1&y,z", "role": "a"}}).ID
	b := t.create(api.CreateRequest{Labels: labels{"job": "x=1&y,z", "role": ""}}).ID
	c := t.sandbox()
	t.equal("all", t.list(api.ListRequest{}), []string{a, b, c})
	t.equal("one label", t.list(api.ListRequest{Labels: labels{"job": "x=1&y,z"}}), []string{a, b})
	t.equal("two labels", t.list(api.ListRequest{Labels: labels{"job": "x=1&y,z", "role": "a"}}), []string{a})
	t.equal("empty value", t.list(api.ListRequest{Labels: labels{"role": ""}}), []string{b})
	t.equal("no match", t.list(api.ListRequest{Labels: labels{"job": "x"}}), "[]")
}

func pagesSurviveADestroy(t *trial) {
	ids := []string{t.sandbox(), t.sandbox(), t.sandbox(), t.sandbox(), t.sandbox()}
	first, next := t.page(api.ListRequest{Limit: 2})
	t.equal("first page", first, ids[:2])
	t.ok(t.svc.Destroy(t.ctx, ids[1]))
	second, next := t.page(api.ListRequest{Limit: 2, Cursor: next})
	t.equal("second page", second, ids[2:4])
	t.equal("last page", t.list(api.ListRequest{Limit: 2, Cursor: next}), ids[4:])

	for what, req := range map[string]api.ListRequest{
		"negative limit": {Limit: -1}, "huge limit": {Limit: api.MaxPageSize + 1}, "bad cursor": {Cursor: "not a cursor"},
	} {
		t.fails(what, errorOf(t.svc.List(t.ctx, req)), api.CodeInvalidRequest)
	}
}

func ttl(t *trial) {
	kept, shortened := t.sandbox(), t.sandbox()
	brief := t.create(api.CreateRequest{TTLSeconds: 0.05}).ID
	for _, seconds := range []float64{0, -1, api.MaxTTLSeconds + 1} {
		t.fails("bad TTL", errorOf(t.svc.SetTTL(t.ctx, kept, api.TTLRequest{TTLSeconds: seconds})), api.CodeInvalidRequest)
	}
	extended, err := t.svc.SetTTL(t.ctx, kept, api.TTLRequest{TTLSeconds: 24 * 3600})
	t.ok(err)
	t.equal("extended life", extended.ExpiresAt.Sub(extended.CreatedAt).Round(time.Hour), 24*time.Hour)
	t.ok(errorOf(t.svc.SetTTL(t.ctx, shortened, api.TTLRequest{TTLSeconds: 0.05})))
	for _, id := range []string{brief, shortened} {
		testenv.Eventually(t, "the sandbox has expired", func() bool {
			return api.CodeOf(errorOf(t.svc.Get(t.ctx, id))) == api.CodeSandboxNotFound
		})
	}
	t.equal("survivor", t.shell(kept, "echo alive"), "alive\n")
}

func manyAtOnce(t *trial) {
	var group errgroup.Group
	for i := range 16 {
		group.Go(func() error {
			s, err := t.svc.Create(t.ctx, api.CreateRequest{Env: map[string]string{"N": strconv.Itoa(i)}})
			if err != nil {
				return err
			}
			result, err := t.svc.Exec(t.ctx, s.ID, api.ExecRequest{Command: "echo $N >> /tmp/n; cat /tmp/n"})
			if err != nil {
				return err
			}
			t.equal("own file", result.Stdout, strconv.Itoa(i)+"\n")
			return t.svc.Destroy(t.ctx, s.ID)
		})
	}
	t.ok(group.Wait())
}

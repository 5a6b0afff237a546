package console_test

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// TestARealCrowd gives the figures of docs/performance.md. It checks what is shown, and only reports how long that took.
func TestARealCrowd(t *testing.T) {
	count, err := strconv.Atoi(os.Getenv("SANDLOT_TEST_CROWD"))
	if err != nil || count < 200 {
		t.Skip("a measurement: set SANDLOT_TEST_CROWD to a number of sandboxes, from 200")
	}
	testenv.DebianImage(t)
	if !testenv.InOwnNamespaces(t) {
		return
	}
	s, b := startSite(t), startBrowser(t)
	b.load(s.url)
	b.signIn(s.key)

	var group errgroup.Group
	group.SetLimit(4)
	for i := range count {
		group.Go(func() error {
			box, err := s.Create(t.Context(), api.CreateRequest{Job: fmt.Sprint("run-", i%8), Labels: map[string]string{"task": fmt.Sprintf("task-%05d", i)}})
			if err == nil && i%10 == 0 {
				_, err = s.Exec(t.Context(), box.ID, api.ExecRequest{Argv: []string{"true"}})
			}
			return err
		})
	}
	check(t, group.Wait())
	b.resize(1280, 756)
	b.photograph("busy")

	const first = `$("tbody .chip")?.title`
	typed := func(text string) string {
		return `$("[type=search]").value = ` + quote(text) + `; $("[type=search]").dispatchEvent(new Event("input"))`
	}
	b.measure("open the list", `location.hash = "#/jobs"`, `location.hash = "#/sandboxes"`, `$(".pager")?.textContent.replace(",", "").includes("of `+strconv.Itoa(count)+`")`)
	b.measure("search", typed(""), typed("task-0012"), rows+" === 10")
	b.measure("clear the search", typed("task-0012"), typed(""), rows+" === 100")
	b.measure("sort", "globalThis.before = "+first, `$("th button").click()`, first+" !== before")
	b.measure("turn a page", `$(".pager button").click(); globalThis.before = `+first, `$$(".pager button")[2].click()`, first+" !== before")
	b.photograph("real-crowd")
}

// measure logs the time from an action until its effect has been painted.
func (b browser) measure(name, prepare, act, done string) {
	b.Helper()
	took := make([]float64, 11)
	for i := range took {
		var err error
		took[i], err = strconv.ParseFloat(b.eval(`(async () => {
			const painted = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
			`+prepare+`;
			do await painted(); while (!$("tbody")?.checkVisibility() || `+done+`);
			const began = performance.now();
			`+act+`;
			do await painted(); while (!(`+done+`));
			return performance.now() - began;
		})()`), 64)
		check(b.T, err)
	}
	slices.Sort(took)
	b.Logf("%s: median %.0f ms, slowest %.0f ms", name, took[len(took)/2], took[len(took)-1])
}

package servicetest

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

var watchChecks = []check{
	{"AWatchReportsEachKindOfChange", watchChanges},
	{"ARecursiveWatchFollowsNewDirectories", watchTree},
	{"AWatchEndsWithItsDirectory", watchLoss},
	{"WatchesAreRefusedAndCounted", watchLimits},
}

// watch is a WatchDir under way. Its err is set once events is closed.
type watch struct {
	*trial
	events chan api.FileEvent
	err    error
	stop   func()
}

func (t *trial) watch(id string, req api.WatchRequest) *watch {
	t.Helper()
	ctx, cancel := context.WithCancel(t.ctx)
	w := &watch{trial: t, events: make(chan api.FileEvent, 4096), stop: cancel}
	go func() {
		defer close(w.events)
		w.err = t.svc.WatchDir(ctx, id, req, func(event api.FileEvent) error {
			w.events <- event
			return nil
		})
	}()
	if first := <-w.events; first.Type != api.WatchStarted {
		t.Fatalf("the watch began with %v: %v", first, w.err)
	}
	return w
}

// until returns the events before that one, or before the watch's end. The kernel may join equal ones, and so does this.
func (w *watch) until(last string) (seen []string) {
	for event := range w.events {
		text := string(event.Type) + " " + event.Name
		if text == last {
			break
		}
		seen = append(seen, text)
	}
	return slices.Compact(seen)
}

func watchChanges(t *trial) {
	id := t.create(api.CreateRequest{Cwd: "/w"}).ID
	w := t.watch(id, api.WatchRequest{Path: ".", Describe: true})
	t.write(id, "up", "one", api.FileOptions{})
	created := <-w.events
	if created.Type != api.FileCreated || created.Name != "up" || created.Info == nil || created.Info.Path != "/w/up" || created.Info.Size != 3 {
		t.Fatalf("an upload began with %+v", created)
	}
	t.shell(id, "mkdir d; echo unseen > d/f")
	t.write(id, "up", "two", api.FileOptions{})
	t.shell(id, "chmod 600 up; echo more >> up; mv up down; rm down; mkdir end")
	t.equal("events", strings.Join(w.until("created end"), ", "), "written up, created d, written up, changed up, written up, renamed up, created down, removed down")
	w.stop()
	w.until("")
	t.fails("a watch that was stopped", w.err, api.CodeCancelled)
}

func watchTree(t *trial) {
	id := t.create(api.CreateRequest{Cwd: "/w"}).ID
	t.shell(id, "mkdir -p old /outside/in /linked; echo x > /outside/in/f; ln -s /linked link")
	w := t.watch(id, api.WatchRequest{Path: "/w", Recursive: true})
	// The watch takes its turns in order, so once the last directory shows, all before it have been followed.
	after := func(text string) []string {
		t.shell(id, text+"; mkdir end; rmdir end")
		return slices.DeleteFunc(w.until("removed end"), func(event string) bool { return event == "created end" })
	}
	t.equal("an old directory", after("mkdir old/d /linked/unseen"), "[created old/d]")
	t.equal("new ones", after("mkdir -p a/b/c; echo x > a/b/c/f"), "[created a created a/b created a/b/c created a/b/c/f written a/b/c/f]")
	t.equal("one moved in", after("mv /outside ."), "[created outside created outside/in created outside/in/f written outside/in/f]")
	after("mv outside a/moved; mv a/b /away")
	t.equal("after moves", after("rm /away/c/f a/moved/in/f"), "[removed a/moved/in/f]")
}

func watchLoss(t *trial) {
	id := t.sandbox()
	for text, want := range map[string]string{"cd /w; rm -r /w; sleep 900 >/dev/null 2>&1 &": "[removed f]", "mv /w /moved": "[]"} {
		t.write(id, "/w/f", "", api.FileOptions{})
		w := t.watch(id, api.WatchRequest{Path: "/w"})
		t.shell(id, text)
		t.equal(text, w.until(""), want)
		t.fails(text, w.err, api.CodePathNotFound)
	}
}

func watchLimits(t *trial) {
	id, enough := t.sandbox(), errors.New("enough")
	try := func(path string) error {
		return t.svc.WatchDir(t.ctx, id, api.WatchRequest{Path: path}, func(api.FileEvent) error { return enough })
	}
	t.fails("a missing path", try("/none"), api.CodePathNotFound)
	t.fails("a file", try("/etc/hosts"), api.CodeInvalidPath)
	t.fails("/proc", try("/proc/self"), api.CodeInvalidPath)
	// Each gives its place back.
	for range api.MaxWatches + 1 {
		if err := try("/tmp"); !errors.Is(err, enough) {
			t.Fatalf("got %v, want emit's error", err)
		}
	}
}

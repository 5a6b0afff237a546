package console_test

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func (s *site) trajectory(b browser) {
	id := s.create(b, api.CreateRequest{Job: "run-1", Watch: []string{"/tests"}})
	s.shell(b, id, `echo "$MARKUP"; printf 'a\342\200\256b\033[2J\377' >&2; exit 3`)
	s.shell(b, id, "cat /tests/expected # "+markup)
	b.visit("#/sandboxes/" + id)
	b.see(".toolbar", "2 commands, 1 finding")
	b.want(`[$$(".flagged .kind").map((e) => e.textContent), $$(".lanes .finding").length]`, "command,finding,1")
	b.choose("summary", "exit 3")
	b.seeAsText("pre")
	b.see("pre", `a\u{202e}b\x1b[2J`+"\ufffd")
	b.photograph("trajectory")
	b.choose("button", "Next finding")
	b.see("summary:focus", "leftover_search")

	for range 100 {
		s.shell(b, id, ":")
	}
	b.see(".toolbar", "102 commands")
	b.see("summary:focus", "leftover_search")
	b.want(`[$$(".steps li").length, $$("details[open]").length]`, "100,2")

	b.visit("#/findings?q=rule:leftover_search")
	b.see("tbody a", id)
	b.photograph("findings")
}

func (s *site) forks(b browser) {
	fork := func(id string, count int) []api.Sandbox {
		batch, err := s.Fork(b.Context(), id, api.ForkRequest{Count: count})
		check(b.T, err)
		return batch.Sandboxes
	}
	root := s.create(b, api.CreateRequest{})
	children := fork(root, 2)
	grandchild := fork(children[0].ID, 1)[0].ID
	snapshot, err := s.CreateSnapshot(b.Context(), children[1].ID, api.SnapshotRequest{Name: "halfway"})
	check(b.T, err)
	restored := s.create(b, api.CreateRequest{Snapshot: snapshot.ID})
	check(b.T, s.Destroy(b.Context(), root))

	b.visit("#/sandboxes/" + grandchild + "/forks")
	b.see(".tree [aria-current]", grandchild)
	b.see(".tree > li > div", root+"not live")
	for _, line := range [][]string{{root, children[0].ID, grandchild}, {root, children[1].ID, snapshot.ID, restored}} {
		b.want(`$$('[data-key="`+strings.Join(line, `"] > ul > [data-key="`)+`"]').length`, 1)
	}
	b.photograph("forks")
}

func (s *site) files(b browser) {
	const oddName = "<img id=planted src=x> #?%&+.html"
	id := s.create(b, api.CreateRequest{Cwd: "/work"})
	s.shell(b, id, `mkdir empty; mkfifo pipe; echo "$MARKUP" > '`+oddName+`'; printf 'AB\0' > binary; truncate -s 1G binary; seq 100000 > long; ln -s nowhere link`)
	_, err := s.Pause(b.Context(), id, api.PauseRequest{})
	check(b.T, err)
	b.visit("#/sandboxes/" + id + "/files")
	b.see(".empty", "is paused")
	if box, err := s.Get(b.Context(), id); err != nil || box.State != api.StatePaused {
		b.Fatalf("after a look: %+v, %v", box, err)
	}
	b.choose("button", "Resume it")
	b.want(rows, 6)
	b.photograph("files")
	b.choose("td a", oddName)
	b.seeAsText("pre")
	b.photograph("file")

	b.do("Page.setDownloadBehavior", object{"behavior": "allow", "downloadPath": "/tmp/downloads"})
	b.choose("button", "Download")
	testenv.Eventually(b, "the file is saved", func() bool {
		saved, _ := filepath.Glob(filepath.Join(b.root, "tmp/downloads/*.html"))
		content, _ := os.ReadFile(strings.Join(saved, ""))
		return string(content) == markup+"\n"
	})

	for name, text := range map[string]string{
		"binary": "00000000  41 42 00 00", "long": "The first 256 KiB, as text", "empty": "directory is empty", "pipe": "a device, pipe or socket",
		"link": "leads to nowhere", "missing": "That failed",
	} {
		b.visit("#/sandboxes/" + id + "/files?path=/work/" + name)
		b.see("main", text)
	}
}

func (s *site) terminal(b browser) {
	id := s.create(b, api.CreateRequest{Env: map[string]string{"MARKUP": markup}})
	shows := func(line string) {
		b.Helper()
		b.want(`$$(".lines div").some((e) => e.textContent.trimEnd() === `+quote(line)+`)`, true)
	}
	b.visit("#/sandboxes/" + id + "/terminal")
	b.choose("button", "Open a shell")
	b.enter(`echo "$MARKUP"; printf '\033]0;title\007\033]52;c;eA==\007\033]8;;javascript:1\033\\link\033[6n\033[31m red é\033[m\n'; ls --color /`)
	shows("link red é")
	b.seeAsText(".lines div")
	b.want(`[document.title, $(".terminal a")]`, "Sandboxes · Sandlot,")
	b.want(`$$(".lines span").find((e) => e.textContent === " red é").style.color`, "rgb(242, 117, 107)")
	b.photograph("terminal")

	b.enter("seq 100000000")
	b.want(`$$(".lines div").some((e) => Number(e.textContent) > 5000)`, true)
	b.press("Control+c")
	b.want(`/# +$/.test($(".caret").parentNode.textContent)`, true)
	b.want(`$$(".lines div").length > 2000 && !$(".lines").textContent.includes("100000000")`, true)
	b.enter(`kept=yes; printf '\033[3J'; echo "status $((6 * 7))"`)
	shows("status 42")

	b.resize(700, 556)
	b.enter(`until [ "$(stty size | cut -d' ' -f1)" = 12 ]; do sleep 0.02; done; echo resized`)
	shows("resized")
	b.resize(1280, 720)

	b.press("Shift+Tab")
	b.want(focused, "Terminal")
	b.choose(".tabs a", "Trajectory")
	b.see(".steps", "bash")
	b.choose(".tabs a", "Terminal")
	b.see(".lines", "resized")
	b.press("Tab")

	check(b.T, s.Kill())
	b.see(".failure", "Trying again")
	check(b.T, s.Restart(b.Context()))
	b.enter(`echo "kept: $kept"`)
	shows("kept: yes")

	// The reply to the last keys may come after the shell's end.
	b.eval(`window.plainFetch = fetch, window.fetch = async (url, options) => {
		const reply = await plainFetch(url, options);
		if (options.body?.endsWith("\r")) await new Promise((resolve) => { window.release = resolve });
		return reply;
	}`)
	b.enter("exit 4")
	b.see(".toolbar", "ended with status 4")
	b.want("typeof release", "function")
	b.eval("window.fetch = plainFetch, release()")
	b.choose("button", "Open another")
	b.enter("echo again")
	shows("again")

	b.visit("#/")
	testenv.Eventually(b, "the shell is hung up on", func() bool {
		list, err := s.ListProcesses(b.Context(), id)
		check(b.T, err)
		return len(list.Processes) == 2 && list.Processes[0].Result != nil && list.Processes[1].Result != nil
	})
}

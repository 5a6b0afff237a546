package console_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const (
	rows    = `$$("tbody tr").length`
	focused = "document.activeElement.textContent"
)

func (s *site) signingIn(b browser) {
	b.load(s.url)
	b.want("document.activeElement.id", "key")
	b.enter("wröng 🔑")
	b.see("[role=alert]", "the API key is wrong")
	b.photograph("sign-in")
	b.enter(" " + s.key + " ")
	b.see("h1", "Overview")
	b.load(s.url + "/?again#/nodes")
	b.see("h1", "Nodes")
	b.want("localStorage.length + document.cookie", 0)
	// The second line of defence: even a mistake in the console could not turn a string into markup.
	b.want(`Promise.resolve().then(() => { document.body.innerHTML = "<b>" }).catch((error) => error.name)`, "TypeError")
	b.await("the browser reports it", func() bool { return len(b.complaints) > 0 })
	b.complaints = nil
}

func (s *site) emptyStates(b browser) {
	for fragment, text := range map[string]string{
		"#/sandboxes": "No sandboxes are live", "#/jobs": "There are no jobs", "#/findings": "There are no findings", "#/evaluation": "No results are open",
		"#/nothing": "no such page", "#/sandboxes/..": "no such page", "#/sandboxes/abc/files": "no longer running",
	} {
		b.visit(fragment)
		b.see(".empty", text)
	}
	b.visit("#/sandboxes/abc")
	b.see(".failure", "Try again")
	b.photograph("failure")
}

func (s *site) sandboxes(b browser) {
	b.visit("#/sandboxes")
	b.see(".empty", "No sandboxes")
	b.photograph("empty")
	_, err := s.OpenJob(b.Context(), api.JobRequest{Name: "run-1", LeaseSeconds: 3600})
	check(b.T, err)
	first := s.create(b, api.CreateRequest{Job: "run-1", Labels: map[string]string{"owner": "Ada"}})
	second := s.create(b, api.CreateRequest{Job: "run-10", Labels: map[string]string{"note": markup}})
	b.want(rows, 2)
	b.want(`$(".chip").title`, "note="+markup)
	b.photograph("sandboxes")

	b.search("HOST owner=ada")
	b.want(`$$("tbody a.mono").map((a) => a.text)`, first)
	b.search("job:run-1")
	b.want(`$$("tbody a.mono").map((a) => a.text)`, first)
	b.search("run-1")
	b.press("ArrowDown", "ArrowDown")
	b.want(focused, first)
	b.press("ArrowUp", "Enter")
	b.see("h1", second)
	b.see(".facts", "<img id=planted")

	b.visit("#/jobs")
	b.see("tr", "leased")
	b.photograph("jobs")
	b.choose("td a", "run-10")
	b.want(`$$("tbody a.mono").map((a) => a.text)`, second)

	check(b.T, s.Destroy(b.Context(), second))
	b.visit("#/sandboxes?q=" + second)
	b.choose(".empty a", second)
	b.see(".steps", "destroyed")
	b.see(".heading", "not live")
}

func (s *site) evaluation(b browser) {
	dir := b.TempDir()
	out, agent := filepath.Join(dir, "results.jsonl"), filepath.Join(dir, "agent")
	write := func(name, text string) {
		check(b.T, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		check(b.T, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700))
	}
	write("agent", "true")
	for name, reward := range map[string]string{"full": "4", "partial": "1", "silent": ""} {
		write("tasks/"+name+"/task.toml", "[environment]\ndocker_image = \"host\"\n[sandlot]\nreward_range = [0, 4]\n")
		write("tasks/"+name+"/instruction.md", "Do nothing.")
		write("tasks/"+name+"/tests/test.sh", "#!/bin/sh\nfor r in "+reward+"; do echo $r > /logs/verifier/reward.txt; done")
	}
	eval := exec.Command(testenv.Binary(b, "sandlot"), "eval", filepath.Join(dir, "tasks"), "--agent", "script:"+agent, "--rollouts", "2", "--out", out, "--json")
	eval.Env, eval.Stderr = append(os.Environ(), "SANDLOT_URL="+s.url, "SANDLOT_API_KEY="+s.key), b.Output()
	summary, err := eval.Output()
	check(b.T, err)
	var scores struct {
		Mean float64 `json:"mean_reward"`
	}
	check(b.T, json.Unmarshal(summary, &scores))
	results, err := os.ReadFile(out)
	check(b.T, err)

	b.visit("#/evaluation")
	b.pickFile("results.jsonl", string(results)+`{"task": "tor`)
	b.want(`$$(".tile strong").map((e) => e.textContent)`, fmt.Sprintf("%.3g,33%%,3,0,0", scores.Mean))
	b.want(`$$("tbody tr").map((row) => [0, 1, 3].map((i) => row.cells[i].textContent).join(" "))`, "full 4 2 of 2,partial 1 0 of 2,silent 0 0 of 2")
	b.see(".note", "Line 7 is unfinished")
	b.photograph("evaluation")
	b.choose("td a", "silent")
	b.see("td", "no_verdict")
	b.photograph("rollouts")
	b.choose("td a", "")
	b.see(".steps", "graded")

	b.visit("#/evaluation")
	b.pickFile("odd.jsonl", "\ufeff"+`{"task": `+quote(markup)+`, "reward": 1}`+"\r\n\r\n")
	b.seeAsText("td a")
	b.pickFile("other.json", "[1]\n")
	b.see(".failure", "other.json: Line 1 is not a result")
}

func (s *site) overview(b browser) {
	list, err := s.List(b.Context(), api.ListRequest{})
	check(b.T, err)
	b.visit("#/")
	b.comeBack()
	b.want(`$(".tile strong")?.textContent`, len(list.Sandboxes))
	b.want(`$$(".chart:nth-child(-n+3) .line:last-of-type").map((line) => /M[\d.]+,[\d.]+L/.test(line.getAttribute("d")))`, "true,true,true")
	b.eval(`$(".plot").focus()`)
	b.press("ArrowLeft")
	b.want(`$$(".cursor").length`, 1)
	b.photograph("overview")
	b.do("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": "dark"}}})
	b.want(`getComputedStyle($(".tile")).backgroundColor`, "rgb(30, 28, 25)")
	b.resize(420, 800)
	b.want("document.documentElement.scrollWidth <= innerWidth", true)
	b.photograph("narrow")
	b.do("Emulation.setEmulatedMedia", object{"features": []object{}})
	b.resize(1280, 720)
}

func (s *site) alerts(b browser) {
	b.visit("#/alerts")
	b.see("tr", "SandlotSlowCreates")
	b.photograph("alerts")
}

func (s *site) lesserKeys(b browser) {
	_, err := s.SetProject(b.Context(), api.Project{Name: "team"})
	check(b.T, err)
	key, err := s.CreateKey(b.Context(), api.KeyRequest{Project: "team"})
	check(b.T, err)
	b.visit("#/")
	b.signIn(key.Secret)
	b.choose(".empty a", "its own sandboxes")
	b.see(".empty", "No sandboxes are live")
	b.visit("#/evaluation")
	b.see(".empty", "No results are open")
	b.visit("#/nodes")
	b.see(".failure", "This key may not")

	check(b.T, s.RevokeKey(b.Context(), key.ID))
	b.visit("#/jobs")
	b.see(".complaint", "key")
	b.want("sessionStorage.length", 0)

	key, err = s.CreateKey(b.Context(), api.KeyRequest{Scopes: []api.Scope{api.ScopeRead}})
	check(b.T, err)
	b.signIn(key.Secret)
	b.visit("#/sandboxes/" + s.create(b, api.CreateRequest{}) + "/files")
	b.see(".failure", "scope run")
}

// simulatedCrowd puts a proxy before the node, under a prefix. That makes up 5,000 records, a firing alert and an outage.
func (s *site) simulatedCrowd(b browser) {
	box, err := s.Get(b.Context(), s.create(b, api.CreateRequest{}))
	check(b.T, err)
	crowd := make([]api.Sandbox, 5000)
	for i := range crowd {
		crowd[i] = *box
		crowd[i].ID, crowd[i].CPUs = fmt.Sprintf("box%04d", i), float64(i)
	}
	target, err := url.Parse(s.url)
	check(b.T, err)
	var down atomic.Bool
	mux := http.NewServeMux()
	mux.Handle("/prefix/", http.StripPrefix("/prefix", httputil.NewSingleHostReverseProxy(target)))
	mux.HandleFunc("/prefix/v1/alerts", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"alerts": [{"name": "A", "state": "ok"}, {"name": "B", "state": "firing", "summary": %s}]}`, quote(markup))
	})
	mux.HandleFunc("/prefix/v1/sandboxes", func(w http.ResponseWriter, r *http.Request) {
		page := api.SandboxList{Sandboxes: crowd[:3000], Next: "rest"}
		if r.FormValue("cursor") == page.Next {
			page = api.SandboxList{Sandboxes: crowd[3000:]}
		}
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			_ = json.NewEncoder(w).Encode(page) // the page may have left
		}
	})
	proxy := httptest.NewServer(mux)
	defer proxy.Close()

	b.load(proxy.URL + "/prefix/#/alerts")
	b.signIn(s.key)
	b.see(".count", "1 firing")
	b.seeAsText("tbody tr:first-child")
	b.photograph("firing")

	b.visit("#/sandboxes")
	b.see(".pager", "1–100 of 5,000")
	b.want(rows, 100)
	b.photograph("crowd")
	b.choose("th button", "CPUs")
	b.choose(".pager button", "Next")
	b.want(`$("tbody a").text`, "box0100")
	b.search("box432")
	b.want(rows, 10)
	b.press("ArrowDown")
	down.Store(true)
	b.comeBack()
	b.see(".failure", "status "+strconv.Itoa(http.StatusBadGateway))
	b.see(".stale", "box4329")
	down.Store(false)
	b.comeBack()
	b.want(`$(".failure, .stale")`, "null")
	b.want(focused, "box4320")
}

func (s *site) gateway(b browser) {
	const absent = "http://127.0.0.1:1"
	g, err := tempnode.StartGateway(b.Context(), testenv.Binary(b, "sandlot"), s.key, []string{s.url, absent}, "--require-signatures")
	check(b.T, err)
	defer func() { check(b.T, g.Stop()) }()
	b.load(g.URL + "/#/nodes")
	b.signIn(s.key)
	b.want(`$$("tbody .badge").map((e) => e.textContent).sort()`, "down,up")
	b.photograph("nodes")
	b.visit("#/")
	b.see(".tile", "on 1 of 2 nodes")
	b.visit("#/alerts")
	b.want(`$$("tbody tr").some((row) => /^(pending|firing)SandlotNodeDown.*127.0.0.1:1/.test(row.textContent))`, true)
	b.visit("#/sandboxes/" + s.create(b, api.CreateRequest{}) + "/terminal")
	b.choose("button", "Open a shell")
	b.enter("echo $((6 * 7))-signed; exit 3")
	b.see(".lines div", "42-signed")
	b.see(".toolbar", "ended with status 3")
	b.choose("button", "Sign out")
}

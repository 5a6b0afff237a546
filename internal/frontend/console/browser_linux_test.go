package console_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// hangLimit only stops a hang; it is no speed target.
const hangLimit = time.Minute

type object = map[string]any

// browser is one tab of Chromium, driven over the DevTools protocol.
type browser struct {
	*testing.T
	*devTools
}

type devTools struct {
	root             string
	commands, events *os.File
	replies          *bufio.Reader
	session          string
	calls            int
	// document is the loader ID of the page that is shown.
	document string
	// complaints are uncaught errors, dialogs, and whatever the page's policy has had to block.
	complaints []string
}

// unpackChromium takes it from the Debian image, into memory. The test must have mounts of its own.
func unpackChromium(t *testing.T) string {
	root := t.TempDir()
	check(t, unix.Mount("tmpfs", root, "tmpfs", 0, "size=2g"))
	t.Cleanup(func() { check(t, unix.Unmount(root, unix.MNT_DETACH)) })
	unpack := exec.Command(testenv.Program(t, "tar"), "-xf", testenv.DebianImage(t), "-C", root, "--wildcards",
		"--exclude=*LLVM*", "--exclude=libz3*", "--exclude=libVk*", "--exclude=dri", "--exclude=*.a", "--exclude=gconv", "--exclude=perl*",
		"./lib*", "./dev", "./tmp", "./proc", "./etc", "./usr/lib/*-linux-gnu", "./usr/lib/chromium", "./usr/share/font*", "./usr/lib*/ld-linux*")
	if out, err := unpack.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	check(t, unix.Mount("proc", filepath.Join(root, "proc"), "proc", 0, ""))
	return root
}

// startBrowser needs a network that has only loopback, as the browser's own sandbox is off.
func startBrowser(t *testing.T) browser {
	root := unpackChromium(t)
	itsCommands, commands, err := os.Pipe()
	check(t, err)
	events, itsEvents, err := os.Pipe()
	check(t, err)
	var log strings.Builder
	cmd := exec.Command("/usr/lib/chromium/chromium", "--headless", "--remote-debugging-pipe", "--no-sandbox", "--no-zygote", "--disable-gpu",
		"--disable-background-networking", "--disable-component-update", "--disable-extensions", "--no-first-run", "--user-data-dir=/tmp/profile", "about:blank")
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = "/", []string{"HOME=/tmp", "LANG=C.UTF-8"}, &log, time.Second
	cmd.ExtraFiles = []*os.File{itsCommands, itsEvents}
	cmd.SysProcAttr = &unix.SysProcAttr{Chroot: root, Setpgid: true}
	check(t, cmd.Start())
	itsCommands.Close()
	itsEvents.Close()
	b := browser{t, &devTools{root: root, commands: commands, events: events, replies: bufio.NewReader(events)}}
	t.Cleanup(func() {
		check(t, unix.Kill(-cmd.Process.Pid, unix.SIGKILL))
		if _ = cmd.Wait(); b.session == "" { // it was killed
			t.Log(log.String())
		}
		commands.Close()
		events.Close()
	})
	tab := call[struct{ TargetID string }](b, "Target.createTarget", object{"url": "about:blank"})
	b.session = call[struct{ SessionID string }](b, "Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}).SessionID
	for _, domain := range []string{"Runtime", "Log", "Page"} {
		b.do(domain+".enable", nil)
	}
	b.do("Emulation.setFocusEmulationEnabled", object{"enabled": true})
	b.resize(1280, 720)
	return b
}

func call[T any](b browser, method string, params object) (result T) {
	b.Helper()
	b.calls++
	request := object{"id": b.calls, "method": method, "params": params}
	if params == nil {
		delete(request, "params")
	}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	text, err := json.Marshal(request)
	check(b.T, err)
	_, err = b.commands.Write(append(text, 0))
	check(b.T, err)
	check(b.T, b.events.SetReadDeadline(time.Now().Add(hangLimit)))
	for {
		text, err := b.replies.ReadBytes(0)
		if err != nil {
			b.Fatalf("%s: %v; the page's complaints: %q", method, err, b.complaints)
		}
		var message struct {
			ID                    int
			Method                string
			Params, Result, Error json.RawMessage
		}
		check(b.T, json.Unmarshal(text[:len(text)-1], &message))
		switch {
		case message.ID == b.calls && message.Error != nil:
			b.Fatalf("%s: %s", method, message.Error)
		case message.ID == b.calls:
			check(b.T, json.Unmarshal(message.Result, &result))
			return result
		case message.Method == "Page.frameNavigated":
			var navigated struct{ Frame struct{ LoaderID string } }
			check(b.T, json.Unmarshal(message.Params, &navigated))
			b.document = navigated.Frame.LoaderID
		case message.Method == "Runtime.exceptionThrown", message.Method == "Page.javascriptDialogOpening",
			message.Method == "Log.entryAdded" && strings.Contains(string(message.Params), `"source":"security"`):
			b.complaints = append(b.complaints, string(message.Params))
		}
	}
}

func (b browser) do(method string, params object) {
	b.Helper()
	call[struct{}](b, method, params)
}

// run is a subtest, in which the page may not complain.
func (b browser) run(name string, test func(browser)) {
	b.Run(name, func(t *testing.T) {
		defer func() { b.complaints = nil }()
		test(browser{t, b.devTools})
		if len(b.complaints) > 0 {
			t.Errorf("the page complained: %s", strings.Join(b.complaints, "\n"))
		}
	})
}

// eval returns an expression's value as text. It may use $ and $$, which find one element and all.
func (b browser) eval(expression string) string {
	b.Helper()
	const finders = `const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)];`
	got := call[struct {
		Result           struct{ Value string }
		ExceptionDetails json.RawMessage
	}](b, "Runtime.evaluate", object{"expression": "(async () => {" + finders + "return String(await (" + expression + "))})()", "awaitPromise": true})
	if got.ExceptionDetails != nil {
		b.Fatalf("%s: %s", expression, got.ExceptionDetails)
	}
	return got.Result.Value
}

// want waits until an expression has the value.
func (b browser) want(expression string, value any) {
	b.Helper()
	for deadline := time.Now().Add(hangLimit); ; time.Sleep(20 * time.Millisecond) {
		got := b.eval(expression)
		if got == fmt.Sprint(value) {
			return
		} else if time.Now().After(deadline) {
			b.Fatalf("%s is %q, want %q. The page says:\n%.1500q\n%q", expression, got, fmt.Sprint(value), b.eval("document.body.innerText"), b.complaints)
		}
	}
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string always can be
	return string(quoted)
}

// see waits until an element has the text.
func (b browser) see(selector, text string) {
	b.Helper()
	b.want(fmt.Sprintf("$$(%s).some((e) => e.checkVisibility() && e.textContent.includes(%s))", quote(selector), quote(text)), true)
}

// choose gives the focus to the element with the text, and presses Enter.
func (b browser) choose(selector, text string) {
	b.Helper()
	b.see(selector, text)
	b.eval(fmt.Sprintf("$$(%s).find((e) => e.textContent.includes(%s)).focus()", quote(selector), quote(text)))
	b.press("Enter")
}

// await reads the browser's events until done reports true.
func (b browser) await(what string, done func() bool) {
	b.Helper()
	testenv.Eventually(b, what, func() bool {
		b.do("Browser.getVersion", nil)
		return done()
	})
}

// load opens a new page. Until that has replaced the old one, an expression could be lost between the two.
func (b browser) load(url string) {
	b.Helper()
	loader := call[struct{ LoaderID string }](b, "Page.navigate", object{"url": url}).LoaderID
	b.await("the page is replaced", func() bool { return b.document == loader })
	b.want(`Boolean($("main"))`, true)
}

// comeBack acts as a return to the tab, at which the page refreshes without waiting for its turn.
func (b browser) comeBack() {
	b.Helper()
	b.eval(`document.dispatchEvent(new Event("visibilitychange"))`)
}

func (b browser) visit(fragment string) {
	b.Helper()
	b.eval(`new Promise((done) => {
		if (location.hash === ` + quote(fragment) + `) done();
		addEventListener("hashchange", done, { once: true });
		location.hash = ` + quote(fragment) + `;
	})`)
}

// press takes keys such as Enter, Control+c and Shift+Tab.
func (b browser) press(keys ...string) {
	b.Helper()
	for _, key := range keys {
		event := object{"type": "keyDown"}
		if modifier, rest, found := strings.Cut(key, "+"); found {
			event["modifiers"], key = map[string]int{"Control": 2, "Shift": 8}[modifier], rest
		} else if key == "Enter" {
			event["text"] = "\r"
		}
		event["key"], event["windowsVirtualKeyCode"] = key, map[string]int{"Enter": 13, "Tab": 9}[key]
		b.do("Input.dispatchKeyEvent", event)
		event["type"] = "keyUp"
		b.do("Input.dispatchKeyEvent", event)
	}
}

func (b browser) enter(text string) {
	b.Helper()
	b.do("Input.insertText", object{"text": text})
	b.press("Enter")
}

// search replaces the text of the page's search field.
func (b browser) search(text string) {
	b.Helper()
	b.press("/")
	b.eval("document.activeElement.select()")
	b.do("Input.insertText", object{"text": text})
}

func (b browser) resize(width, height int) {
	b.Helper()
	b.do("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

// pickFile answers the page's file input.
func (b browser) pickFile(name, content string) {
	b.Helper()
	check(b.T, os.WriteFile(filepath.Join(b.root, "tmp", name), []byte(content), 0o600))
	input := call[struct{ Result struct{ ObjectID string } }](b, "Runtime.evaluate", object{"expression": `document.querySelector("input[type=file]")`})
	b.do("DOM.setFileInputFiles", object{"objectId": input.Result.ObjectID, "files": []string{"/tmp/" + name}})
}

// photograph saves the page for a person to look at, if the environment names a directory.
func (b browser) photograph(name string) {
	b.Helper()
	if dir := os.Getenv("SANDLOT_TEST_SCREENSHOTS"); dir != "" {
		image := call[struct{ Data []byte }](b, "Page.captureScreenshot", nil)
		check(b.T, os.WriteFile(filepath.Join(dir, name+".png"), image.Data, 0o644))
	}
}

package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// A build's steps become Dockerfiles. Each argument is checked against a form, or is quoted.

type step struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	Force     bool     `json:"force"`
	FilesHash string   `json:"filesHash"`

	// The SDKs have acted on these.
	ForceUpload     bool `json:"forceUpload"`
	ResolveSymlinks bool `json:"resolveSymlinks"`
	Gzip            bool `json:"gzip"`
}

// The SDKs know a step by its number from 1, or by one of these.
const stepBase, stepFinalize = "base", "finalize"

// stepError is the failure of one step.
type stepError struct {
	step string
	error
}

func (e *stepError) Unwrap() error { return e.error }

// dockerfile is one build of an image. A template has a second, from the first step that must skip the cache.
type dockerfile struct {
	lines   []string
	stepOf  []string // by line
	noCache bool
	hasSudo bool
	copies  []copied
}

// copied is an upload, which the context has in a directory named for its step.
type copied struct {
	step  string
	files *upload
	// rename, if set, is the new name of its one entry.
	rename string
}

type planner struct {
	recipe
	files  []*dockerfile
	step   string
	vars   map[string]string // enough of them to name an account
	upload func(hash string) *upload
}

func (p *planner) last() *dockerfile { return p.files[len(p.files)-1] }

func (p *planner) emit(lines ...string) {
	file := p.last()
	for _, line := range lines {
		file.lines, file.stepOf = append(file.lines, line), append(file.stepOf, p.step)
	}
}

func (p *planner) from(image string, noCache bool) {
	p.files = append(p.files, &dockerfile{noCache: noCache})
	p.emit("FROM "+image, "ARG e2b_lf e2b_cr")
}

func (p *planner) addAccount() {
	p.emit(strings.Split(strings.TrimSpace(accountSteps()), "\n")...)
	p.last().hasSudo = true
}

// lineBreaks are the build arguments by which a word holds what no line can.
var lineBreaks = map[string]string{"e2b_lf": "\n", "e2b_cr": "\r"}

var wordEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", "${e2b_lf}", "\r", "${e2b_cr}")

// word quotes text so that its variables expand, and nothing else in it has a meaning.
func word(text string) string { return `"` + wordEscapes.Replace(text) + `"` }

func literal(text string) string {
	pieces := strings.Split(text, "$")
	for i, piece := range pieces {
		pieces[i] = word(piece)
	}
	return strings.Join(pieces, `\$`)
}

func jsonList(words ...string) string {
	text, _ := json.Marshal(words) // which always encodes
	return string(text)
}

var (
	accountForm  = pattern.Lazy(`^\w[\w.-]{0,63}(:\w[\w.-]{0,63})?$`)
	variableForm = pattern.Lazy(`^\w[\w.-]*$`)
	modeForm     = pattern.Lazy(`^[0-7]{1,4}$`)
	imageForm    = pattern.Lazy(`^\w[\w.:/@-]{0,511}$`)
)

const maxSteps, maxLineBytes = 400, 65000

// addSteps ends with what E2B does to every template. Image is where each Dockerfile's result is stored.
func (p *planner) addSteps(steps []step, image string) error {
	for i, s := range steps {
		if p.step = strconv.Itoa(i + 1); s.Force && !p.last().noCache {
			p.from(image, true)
		}
		before := len(p.last().lines)
		err := p.add(s)
		if err == nil && slices.ContainsFunc(p.last().lines[before:], func(line string) bool { return len(line) > maxLineBytes }) {
			err = invalid("it is over %d bytes, once it is quoted", maxLineBytes)
		}
		if err != nil {
			return &stepError{p.step, fmt.Errorf("step %s: %w", p.step, err)}
		}
	}
	p.step = stepFinalize
	p.runAs("0", "--network=none "+jsonList("/bin/sh", "-c", reclaimHome))
	return nil
}

// reclaimHome spares the files that are the user's, as a chown would copy each into a new layer.
const reclaimHome = `PATH=$PATH:/usr/bin:/bin; find /home/user ! -user user -exec chown -h user: {} + 2>/dev/null || :`

func (p *planner) add(s step) error {
	args, count := slices.Concat(s.Args, make([]string, 4)), len(s.Args) // an absent one is empty
	switch kind := strings.ToUpper(s.Type); {
	case slices.ContainsFunc(s.Args, func(arg string) bool { return strings.Contains(arg, "\x00") }):
		return invalid("an argument has a NUL byte")
	case kind == "RUN" && (count == 1 || count == 2):
		return p.addRun(args[0], args[1])
	case (kind == "COPY" || kind == "ADD") && count >= 2 && count <= 4:
		return p.addCopy(args[0], args[1], args[2], args[3], s.FilesHash)
	case (kind == "ENV" || kind == "ARG") && count > 0 && count%2 == 0:
		return p.addEnv(s.Args)
	case kind == "USER" && count == 1:
		return p.addUser(args[0])
	case kind == "WORKDIR" && count == 1 && args[0] != "":
		p.emit("WORKDIR " + word(args[0]))
		p.HasWorkdir = true
		return nil
	}
	return invalid("%.32q with %d arguments is not RUN COMMAND [USER], COPY SOURCE DESTINATION [OWNER [MODE]], ENV NAME VALUE..., WORKDIR PATH or USER NAME", s.Type, count)
}

func (p *planner) expand(text string) string {
	expanded := os.Expand(text, func(name string) string { return p.vars[name] })
	return expanded[:min(len(expanded), api.MaxNameBytes)]
}

// account takes the current user for none.
func (p *planner) account(name string) (string, error) {
	if name == "" {
		return p.User, nil
	} else if expanded := p.expand(name[:min(len(name), api.MaxNameBytes)]); accountForm().MatchString(expanded) {
		return expanded, nil
	}
	return "", invalid("%.100q is no USER or USER:GROUP", name)
}

func (p *planner) runAs(user, rest string) { p.emit("USER "+user, "RUN "+rest, "USER "+p.User) }

// loginShell runs $1 as a sandbox's commands are run.
const loginShell = `unset e2b_lf e2b_cr; USER=$(id -un 2>/dev/null) && export USER LOGNAME="$USER"
[ -x /bin/bash ] && exec /bin/bash -l -c "$1"; exec /bin/sh -l -c "$1"`

func (p *planner) addRun(command, user string) (err error) {
	if user, err = p.account(user); err != nil {
		return err
	}
	script := loginShell
	if !p.HasWorkdir {
		script = "cd 2>/dev/null; " + script
	}
	p.runAs(user, jsonList("/bin/sh", "-c", script, "sh", command))
	return nil
}

func (p *planner) addUser(name string) (err error) {
	if p.User, err = p.account(name); err != nil {
		return err
	}
	name, _, _ = strings.Cut(p.User, ":")
	if _, notNumber := strconv.Atoi(name); notNumber == nil || name == "root" || name == defaultUser {
		p.emit("USER " + p.User)
	} else {
		p.runAs("0", "--network=none "+jsonList("/bin/sh", "-c", addUserScript, "sh", name))
	}
	return nil
}

func (p *planner) addEnv(pairs []string) error {
	line := []string{"ENV"}
	for pair := range slices.Chunk(pairs, 2) {
		if !variableForm().MatchString(pair[0]) {
			return invalid("%.100q is no name for a variable", pair[0])
		}
		line = append(line, pair[0]+"="+word(pair[1]))
		p.vars[pair[0]] = p.expand(pair[1][:min(len(pair[1]), api.MaxNameBytes)])
	}
	p.emit(strings.Join(line, " "))
	return nil
}

func (p *planner) addCopy(source, destination, owner, mode, hash string) (err error) {
	c := copied{step: p.step, files: p.upload(hash)}
	if owner, err = p.account(owner); err != nil {
		return err
	} else if c.files == nil {
		return invalid("the files with the hash %.100q have not been uploaded", hash)
	}
	flags := "--chown=" + owner
	if mode != "" {
		if flags += " --chmod=" + mode; !modeForm().MatchString(mode) {
			return invalid("the mode %.32q is not octal", mode)
		}
	}
	// The SDK has applied any wildcards. What they matched keeps its path from the directory before the first.
	source = path.Join("/", source)
	if i := strings.IndexAny(source, `*?[{\`); i >= 0 {
		source = path.Dir(source[:i] + "x")
	}
	if !p.HasWorkdir && !path.IsAbs(p.expand(destination[:min(len(destination), api.MaxNameBytes)])) {
		destination = homeOf(p.User) + "/" + destination
	}
	// A link is copied as a link only as a directory's entry.
	if c.files.startsWithLink(source) {
		destination, c.rename = path.Split(destination)
		if c.rename == "" || c.rename == "." {
			c.rename = path.Base(source)
		}
		source, destination = "/", cmp.Or(destination, "./")
	}
	p.last().copies = append(p.last().copies, c)
	p.emit("COPY " + flags + " " + jsonList(literal(p.step+source), word(destination)))
	return nil
}

func homeOf(user string) string {
	if user, _, _ = strings.Cut(user, ":"); user == "root" || user == "0" {
		return "/root"
	}
	return "/home/" + user
}

package protect

import (
	"archive/tar"
	"cmp"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/sandlot-rl/sandlot/internal/pattern"
)

type set map[string]bool

func setOf(words string) set {
	s := set{}
	for word := range strings.FieldsSeq(words) {
		s[word] = true
	}
	return s
}

var (
	interpreter = pattern.Lazy(`^(sh|bash|rbash|dash|ash|zsh|ksh|mksh|csh|tcsh|fish|busybox|(python|pypy|perl|ruby|php|lua|luajit|tclsh)[\d.]*|node|nodejs|deno|bun|R|Rscript|[gmn]?awk)$`)
	// tools are what a test script decides with.
	tools = setOf(`[ test true false env timeout xargs cat tee echo printf head tail cut tr wc sort uniq seq expr bc sed grep egrep fgrep diff cmp comm
		find ls stat cp mv rm ln mkdir chmod touch readlink realpath dirname basename sleep md5sum sha1sum sha256sum sha512sum jq curl wget su sudo
		pytest py.test pytest-3`)
)

// Where images keep interpreters that a start-up file or a test script puts on PATH. A ~ is each home, and a . the working directory.
var otherBinDirs = []string{
	"/opt/*/bin", "/opt/*/envs/*/bin", "/venv/bin", "/*/.venv/bin", "/*/venv/bin", "./.venv/bin", "./venv/bin",
	"~/*conda*/bin", "~/*conda*/envs/*/bin", "~/.venv/bin", "~/.pyenv/versions/*/bin", "~/.nvm/versions/node/*/bin",
}

var startUpHooks = strings.Fields(`/etc/profile /etc/profile.d /etc/bash.bashrc /etc/bashrc /etc/environment /etc/zsh /etc/zshenv
	/etc/ld.so.preload /etc/ld-musl-x86_64.path /etc/ld-musl-aarch64.path /etc/perl/sitecustomize.pl
	~/.bashrc ~/.bash_aliases ~/.bash_profile ~/.bash_login ~/.profile ~/.zshenv ~/.zprofile ~/.zshrc
	~/.curlrc ~/.config/curlrc ~/.wgetrc ~/.jq ~/.Rprofile ~/.node_modules ~/.node_libraries`)

// The standard libraries of interpreters other than Python, beneath a prefix.
var libraryTrees = []string{"share/perl", "lib/*/perl", "lib/*/perl-base", "lib/perl5/core_perl", "lib/ruby/*.*", "lib/node_modules/npm"}

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Setting is how a verifier starts in an image.
type Setting struct {
	Env           []string
	User, Workdir string
}

func (s Setting) getenv(name string) (value string) {
	for _, entry := range s.Env {
		if rest, found := strings.CutPrefix(entry, name+"="); found {
			value = rest
		}
	}
	return value
}

// Survey is what the defaults protect in one image. All of its paths are free of links. It is safe for concurrent use.
type Survey struct {
	Setting
	// Home is the verifier's, as the image has it.
	Home  string
	homes []string

	fixed    set // paths that stay as the image has them, with all beneath
	trees    set // directories in which what the image has stays, and more may be added
	ways     set // paths that lead to something protected, and so stay directories
	binDirs  set
	programs set // the names that nothing in binDirs may take
	binaries []string

	stdlibs, sites set
	stdlibModules  set
	runnerModules  set // those of the test runner that the image has

	mu        sync.Mutex
	libraries *libraries // nil until a review needs them
}

// NewSurvey takes an image's directories, bottom first.
func NewSurvey(layers []string, setting Setting) (*Survey, error) {
	image, done, err := openView(layers)
	if err != nil {
		return nil, err
	}
	defer done()
	s := &Survey{
		Setting: setting, fixed: set{}, trees: set{}, ways: set{}, binDirs: set{}, programs: set{},
		stdlibs: set{}, sites: set{}, stdlibModules: set{}, runnerModules: set{},
	}
	s.Workdir = image.resolve(cmp.Or(s.Workdir, "/"), nil)
	s.findHomes(image)
	for dir := range strings.SplitSeq(cmp.Or(s.getenv("PATH"), defaultPath)+":"+defaultPath+":~/.local/bin:~/bin", ":") {
		for _, dir := range s.expand(dir) {
			s.addPrograms(image, s.guardDir(image, dir))
		}
	}
	for _, pattern := range otherBinDirs {
		for _, pattern := range s.expand(pattern) {
			for _, dir := range image.glob(pattern) {
				if slices.ContainsFunc(image.list(dir), interpreter().MatchString) {
					s.addPrograms(image, s.guardDir(image, dir))
				}
			}
		}
	}
	for _, hook := range append(slices.Clone(startUpHooks), s.getenv("BASH_ENV"), s.getenv("ENV"), s.getenv("PYTHONSTARTUP")) {
		if strings.HasPrefix(hook, "/") || strings.HasPrefix(hook, "~/") {
			for _, name := range s.expand(hook) {
				s.fix(image, name)
			}
		}
	}
	for _, dir := range s.libraryDirs(image) {
		s.guardDir(image, dir)
	}
	return s, image.err
}

func (s *Survey) findHomes(image *view) {
	user, _, _ := strings.Cut(cmp.Or(s.User, "0"), ":")
	accounts, _ := image.read(image.resolve("/etc/passwd", nil))
	for line := range strings.Lines(accounts) {
		if fields := strings.Split(line, ":"); len(fields) >= 7 && path.IsAbs(fields[5]) {
			if fields[0] == user || fields[2] == user {
				s.Home = cmp.Or(s.Home, fields[5])
			}
			if fields[2] == "0" || len(fields[2]) == 4 { // root and people, whom a test script may become
				s.homes = append(s.homes, fields[5])
			}
		}
	}
	s.Home = cmp.Or(s.getenv("HOME"), s.Home, "/")
	s.homes = append(s.homes, s.Home)
	slices.Sort(s.homes)
	s.homes = slices.Compact(s.homes)
}

// expand makes a path absolute, once for each home if it starts with a ~.
func (s *Survey) expand(name string) (names []string) {
	rest, inHome := strings.CutPrefix(name, "~/")
	if path.IsAbs(name) {
		return []string{name}
	} else if !inHome {
		return []string{path.Join(s.Workdir, name)}
	}
	for _, home := range s.homes {
		names = append(names, path.Join("/", home, rest))
	}
	return names
}

// follow resolves a path, and protects the way there.
func (s *Survey) follow(image *view, name string) string { return follow(image, name, s.fixed, s.ways) }

func follow(image *view, name string, fixed, ways set) string {
	return image.resolve(name, func(at string, isLink bool) {
		if ways[path.Dir(at)] = true; isLink {
			fixed[at] = true
		}
	})
}

func (s *Survey) fix(image *view, name string) string {
	at := s.follow(image, name)
	if at != "/" && !strings.HasPrefix(at, "/dev/") {
		s.fixed[at] = true
	}
	return at
}

func (s *Survey) guardDir(image *view, name string) string {
	at := s.follow(image, name)
	s.ways[at] = true
	return at
}

func (s *Survey) addPrograms(image *view, dir string) {
	if s.binDirs[dir] {
		return
	}
	s.binDirs[dir] = true
	for _, name := range image.list(dir) {
		interprets := interpreter().MatchString(name)
		if at := path.Join(dir, name); !interprets && !tools[name] || !image.is(image.resolve(at, nil), tar.TypeReg) {
			continue
		}
		file := s.fix(image, path.Join(dir, name))
		if s.programs[name], s.binaries = true, append(s.binaries, file); !interprets {
			continue
		}
		if strings.HasPrefix(name, "py") {
			s.addPython(image, dir, file)
			continue
		}
		if prefix := path.Dir(path.Dir(file)); name == "perl" || name == "ruby" || name == "node" {
			for _, pattern := range libraryTrees {
				for _, tree := range image.glob(path.Join(prefix, pattern)) {
					s.trees[s.guardDir(image, tree)] = true
				}
			}
		}
	}
}

// holder returns the path of the set that is name or its nearest ancestor, or "".
func (s set) holder(name string) string {
	for ; name != "/"; name = path.Dir(name) {
		if s[name] {
			return name
		}
	}
	return ""
}

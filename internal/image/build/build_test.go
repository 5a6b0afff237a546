//go:build linux

package build_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const unique = "cat /proc/sys/kernel/random/uuid"

func TestWhatIsUnsupportedIsRefusedBeforeAnyStepRuns(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for last, mention := range map[string]string{
		"ONBUILD RUN true":                           "ONBUILD is not supported",
		"FETCH x":                                    "unknown instruction: FETCH",
		"COPY --bogus a /":                           "--bogus",
		"RUN --mount=id=a,type=secret true":          "--mount=type=secret is not supported",
		"RUN --mount=type=ssh true":                  "--mount=type=ssh is not supported",
		"RUN --mount=type=cache true":                "needs a target",
		"RUN --network=host true":                    "--network=host is not supported",
		"RUN --security=insecure true":               "--security=insecure is not supported",
		"RUN --device=gpu true":                      "--device is not supported",
		"RUN []":                                     "no command",
		"RUN <<EOF":                                  "unterminated heredoc",
		"ADD git@git.invalid:a/b.git /":              "Git repository",
		"ADD --checksum=md5:1 http://a.invalid/b /":  "--checksum",
		"COPY http://a.invalid/b /":                  "use ADD",
		"COPY misspelt /":                            `no "misspelt"`,
		"COPY [ /":                                   "malformed pattern",
		"COPY --chmod=999 a /":                       "--chmod",
		"COPY --exclude=[ a /":                       "pattern",
		"COPY --from=0 a /":                          "no earlier stage",
		"ENV A=${B":                                  "substitution",
		"EXPOSE http":                                "PORT",
		"FROM --platform=linux/s390x base":           "--platform=linux/s390x",
		"FROM $UNSET":                                "name is empty",
		"FROM base AS first":                         "earlier stage has that name",
		"ENV A=${A:?wanted}":                         "wanted",
		"HEALTHCHECK --interval=often CMD something": "often",
	} {
		o := s.try(t.Context(), text("FROM base AS first\nRUN echo ran\n"+last), nil, it.File("a", ""))
		wantError(t, o.err, api.CodeInvalidDockerfile, "line 3: ")
		wantError(t, o.err, api.CodeInvalidDockerfile, mention)
		equal(t, last+": output", o.output, "")
	}
	for dockerfile, mention := range map[string]string{
		"": `no file "Dockerfile"`, "# nothing": "no instructions", "ARG A": "no FROM", "RUN true": "line 1", "F\x00R\x00": "UTF-16",
		"# syntax=example.invalid/other\nFROM base": "line 1: the syntax", "# a\rFROM base\r": "carriage returns",
	} {
		wantError(t, s.try(t.Context(), text(dockerfile), nil).err, api.CodeInvalidDockerfile, mention)
	}
	wantError(t, s.try(t.Context(), text("FROM base"), nil, it.File(".dockerignore", "*.env\r.git\r")).err, api.CodeInvalidDockerfile, "carriage returns")
	triggered := it.Image{Config: it.Config{OnBuild: []string{"RUN true"}}}
	must(s.ImportImage(t.Context(), "triggered", bytes.NewReader(it.DockerArchive(t, it.Tagged{Tag: "triggered:latest", Image: triggered}))))
	wantError(t, s.try(t.Context(), text("FROM triggered"), nil).err, api.CodeInvalidDockerfile, "ONBUILD")
	wantError(t, s.try(t.Context(), api.BuildRequest{DockerfileText: "FROM base", Target: "x"}, nil).err, api.CodeInvalidDockerfile, `no stage "x"`)
	wantError(t, s.try(t.Context(), api.BuildRequest{DockerfileText: "FROM base", Name: "host"}, nil).err, api.CodeInvalidRequest, "reserved")
	wantError(t, s.try(t.Context(), text("FROM absent"), nil).err, api.CodeImageNotFound, "line 1: FROM absent")
}

func TestAFailedStepSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for last, mention := range map[string]string{
		"RUN echo because >&2; exit 7":                  "status 7 (with no network, as the build has no allow-list); its output ended:\nbecause",
		`RUN ["absent"]`:                                "absent",
		"USER nobody\nRUN true":                         "nobody",
		"RUN dd if=/dev/zero of=/dev/null bs=64M":       "32 MiB of memory",
		"RUN dd if=/dev/zero of=/big bs=1M count=20":    "No space left",
		"COPY --chown=nobody a /":                       `no "nobody"`,
		"COPY a a /file":                                "several sources",
		"COPY a /old/a/b":                               "not a directory",
		"COPY a /.wh.old":                               ".wh.",
		"COPY --from=base /absent /":                    `no "/absent"`,
		"RUN ln -s loop /loop\nCOPY a /loop/":           "loop of symbolic links",
		"COPY a /" + strings.Repeat("x", 256):           "longer than",
		"ADD cut.tar /":                                 "damaged",
		"RUN mkdir -p /d/a\nCOPY --from=base /old/ /d/": "cannot replace the directory",
	} {
		req := api.BuildRequest{DockerfileText: "FROM base\n" + last, MemoryMB: 32, DiskMB: 16}
		cut := it.Tar(t, it.File("f", strings.Repeat("x", 4096)))[:2048]
		wantError(t, s.try(t.Context(), req, nil, it.File("a", ""), it.File("cut.tar", string(cut))).err, api.CodeBuildFailed, mention)
	}
	late := api.BuildRequest{DockerfileText: "FROM base\nRUN sleep 1000", TimeoutSeconds: 0.2}
	wantError(t, s.try(t.Context(), late, nil).err, api.CodeBuildFailed, "timeout")
	equal(t, "sandboxes", len(s.sandboxes()), 0)
	equal(t, "images", len(must(s.ListImages(t.Context())).Images), 2)
}

func TestAContextReachesNothingOutsideItself(t *testing.T) {
	t.Parallel()
	s, outside := newSite(t), t.TempDir()
	secret := filepath.Join(outside, "secret")
	if err := os.WriteFile(secret, []byte("FROM base"), 0o600); err != nil {
		t.Fatal(err)
	}
	up := strings.Repeat("../", 20)
	links := []it.Entry{it.Symlink("absolute", secret), it.Symlink("relative", up+secret), it.Symlink("dir", outside)}
	for _, name := range []string{"absolute", "relative", "dir/secret", up + secret} {
		wantError(t, s.try(t.Context(), text("FROM base\nCOPY "+name+" /"), nil, links...).err, api.CodeInvalidDockerfile, "the context has no")
		wantError(t, s.try(t.Context(), api.BuildRequest{Dockerfile: name}, nil, links...).err, api.CodeInvalidDockerfile, "the context has no")
	}
	for _, entry := range []it.Entry{it.File(up+secret, "x"), it.HardLink("hard", secret)} {
		wantError(t, s.try(t.Context(), text("FROM base"), nil, entry).err, api.CodeInvalidArchive, "the context")
	}
	whole := it.Tar(t, it.File("Dockerfile", "FROM base"))
	_, err := s.BuildImage(t.Context(), api.BuildRequest{Name: "cut"}, bytes.NewReader(whole[:len(whole)-1024]), nil)
	wantError(t, err, api.CodeInvalidArchive, "cut short")

	add := func(entries ...it.Entry) error {
		return s.try(t.Context(), text("FROM base\nADD a.tar /in/"), nil, it.File("a.tar", string(it.Tar(t, entries...)))).err
	}
	wantError(t, add(it.File(up+secret, "x")), api.CodeBuildFailed, "leads out")
	wantError(t, add(it.Whiteout("x")), api.CodeBuildFailed, ".wh.")
	equal(t, "a write through an archive's link", add(it.Symlink("l", up+outside), it.File("l/secret", "inside")), nil)
	equal(t, "where that went", s.shell("built", "cat "+secret), "inside")
	equal(t, "the host's file", string(must(os.ReadFile(secret))), "FROM base")

	s.build(text("FROM base\nCOPY . /c"), links...)
	equal(t, "a link that is copied as one", s.shell("built", "stat -c %N /c/relative"), "'/c/relative' -> '"+up+secret+"'")

	hidden := []it.Entry{it.File(".dockerignore", "key"), it.File("key", ""), it.Symlink("alias", "key")}
	wantError(t, s.try(t.Context(), text("FROM base\nCOPY alias /"), nil, hidden...).err, api.CodeInvalidDockerfile, ".dockerignore")
}

func TestSmallInputCannotGrowWithoutBound(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	bomb := it.File("a.tgz", string(it.Gzip(t, it.Tar(t, it.File("zeros", strings.Repeat("\x00", 9<<20))))))
	for _, rest := range []string{
		"ARG a=" + strings.Repeat("x", 10000) + "\nARG a=" + strings.Repeat("$a", 10000),
		"ARG a=" + strings.Repeat("x", 1000) + "\nARG b=${a//?/${a//?/${a//?/$a}}}",
		"ARG a=" + strings.Repeat("${a:-", 5000),
		"EXPOSE 1-65535",
		strings.Repeat("FROM base\n", 256),
		strings.Repeat("USER a\n", api.MaxBuildInstructions),
		"ADD a.tgz /",
	} {
		wantError(t, s.try(t.Context(), api.BuildRequest{DockerfileText: "FROM base\n" + rest, DiskMB: 8}, nil, bomb).err, api.CodeTooLarge, "")
	}
}

func TestADockerfileFromWindowsBuildsTheSame(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const clean = "# escape=`\nFROM base\nRUN echo a `\n  b > /f\nRUN <<EOF\necho c >> /f\nEOF\nCOPY . /c\n"
	build := func(save func(string) string) string {
		return s.build(api.BuildRequest{}, it.File("Dockerfile", save(clean)), it.File(".dockerignore", save("*ocker*\n")), it.File("a", "")).image.ID
	}
	equal(t, "the image", build(func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") }), build(strings.Clone))
	equal(t, "its files", s.shell("built", "cat /f; ls -A /c"), "a b\nc\na")
}

func TestAStepRunsAgainOnlyIfWhatItDependsOnChanges(t *testing.T) {
	t.Parallel()
	cfg := nodetest.Config(t)
	s := site{nodetest.Start(t, cfg), t}
	must(s.ImportImage(t.Context(), "base", bytes.NewReader(baseArchive(t))))
	req := text("FROM base\nRUN " + unique + " > /1\nCOPY a /\nARG V\nRUN " + unique + " > /2\nRUN --mount=source=m,target=/m cp /m /3")
	a, m := it.File("a", "a"), it.File("m", "m")
	first := s.build(req, a, m)
	with := func(change func(*api.BuildRequest)) api.BuildRequest {
		changed := req
		change(&changed)
		return changed
	}
	cached := func(what string, o outcome, lines ...int) {
		t.Helper()
		equal(t, "cached after "+what, fmt.Sprint(o.cached), fmt.Sprint(lines))
	}
	cached("nothing", first)
	cached("a new time, owner and neighbour", s.build(req, a.WithTime(time.Now()).WithOwner(5, 5), m, it.File("other", "")), 2, 3, 5, 6)
	cached("new contents", s.build(req, it.File("a", "b"), m), 2)
	cached("a new mode", s.build(req, a.WithMode(0o755), m), 2)
	cached("a new mounted file", s.build(req, a, it.File("m", "n")), 2, 3, 5)
	cached("an argument", s.build(with(func(r *api.BuildRequest) { r.Args = map[string]string{"V": "1"} }), a, m), 2, 3)
	cached("a proxy", s.build(with(func(r *api.BuildRequest) { r.Args = map[string]string{"HTTP_PROXY": "p"} }), a, m), 2, 3, 5, 6)

	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	s.Node = nodetest.Start(t, cfg)
	equal(t, "the image after a restart", s.build(req, a, m).image.ID, first.image.ID)
	fresh := s.build(with(func(r *api.BuildRequest) { r.NoCache = true }), a, m)
	cached("no_cache", fresh)
	equal(t, "the image of the next build", s.build(req, a, m).image.ID, fresh.image.ID)

	equal(t, "a prune forgets steps", must(s.PruneBuildCache(t.Context())).Steps > 4, true)
	equal(t, "the image after that", s.shell("built", "cat /a /3"), "am")
	cached("a prune", s.build(req, a, m))
	equal(t, "images", len(must(s.ListImages(t.Context())).Images), 3)
}

// gated is a RUN that prints, and then waits until the test lets it go.
const gated = "RUN echo waiting; until [ -e /dev/shm/go ]; do sleep 0.01; done; "

func (s site) openGate(id string) {
	if err := s.WriteFile(s.t.Context(), id, "/dev/shm/go", strings.NewReader(""), api.FileOptions{}); err != nil {
		s.t.Error(err)
	}
}

// start returns once the build has shown output. It stops reading until resume is closed, unless that is nil.
func (s site) start(ctx context.Context, req api.BuildRequest, resume chan struct{}) <-chan outcome {
	done, shown := make(chan outcome, 1), make(chan struct{})
	show := sync.OnceFunc(func() { close(shown) })
	go func() {
		defer show()
		done <- s.try(ctx, req, func(event api.BuildEvent) {
			if event.Data == "" {
				return
			}
			if show(); resume != nil {
				<-resume
			}
		})
	}()
	<-shown
	return done
}

func TestBuildsThatShareAStepRunItOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, ending := range []string{unique, unique + "; exit 1"} {
		req, stalled := text("FROM base\n"+gated+ending), make(chan struct{})
		first, second := s.start(t.Context(), req, stalled), s.start(t.Context(), req, nil)
		equal(t, "sandboxes", len(s.sandboxes()), 1)
		s.openGate(s.sandboxes()[0].ID)
		follower := <-second // though the first build's reader is stuck
		close(stalled)
		leader := <-first
		equal(t, "the output", follower.output, leader.output)
		equal(t, "the error", fmt.Sprint(follower.err), fmt.Sprint(leader.err))
		equal(t, "it succeeded", leader.err == nil && len(follower.cached) == 1 && len(leader.cached) == 0, ending == unique)
	}

	req := text("FROM base\n" + gated + "echo taken over")
	ctx, cancel := context.WithCancel(t.Context())
	first, second := s.start(ctx, req, nil), s.start(t.Context(), req, nil)
	cancel()
	wantError(t, (<-first).err, api.CodeCancelled, "")
	testenv.Eventually(t, "the other build runs the step", func() bool { return len(s.sandboxes()) == 1 })
	s.openGate(s.sandboxes()[0].ID)
	equal(t, "the other build", (<-second).err, nil)
}

func TestStagesRunSideBySide(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	done := s.start(t.Context(), text("FROM base AS a\n"+gated+"echo a > /a\nFROM base\n"+gated+"echo b > /b\nCOPY --from=a /a /"), nil)
	testenv.Eventually(t, "both run", func() bool { return len(s.sandboxes()) == 2 })
	for _, sandbox := range s.sandboxes() {
		s.openGate(sandbox.ID)
	}
	equal(t, "the build", (<-done).err, nil)
	equal(t, "its files", s.shell("built", "cat /a /b"), "a\nb")
}

func TestTheCacheKeepsToTheBudgetAndCostsNoImport(t *testing.T) {
	t.Parallel()
	const budget, stepMB = 16 << 20, 3
	var layers string
	s := newSite(t, func(cfg *node.Config) { cfg.ImageBudgetBytes, layers = budget, cfg.DataDir+"/images/layers" })
	fill := func(mb, mark int) string {
		return fmt.Sprintf("FROM base\nRUN yes %d | head -c %d > /f\n", mark, mb<<20)
	}
	must(s.ImportImage(t.Context(), "idle", bytes.NewReader(it.Tar(t, it.File("f", strings.Repeat("x", 5<<20))))))
	for mark := range 5 {
		s.build(text(fill(stepMB, mark)))
	}
	equal(t, "the last is cached", len(s.build(text(fill(stepMB, 4))).cached), 1)
	equal(t, "the first is cached", len(s.build(text(fill(stepMB, 0))).cached), 0)
	wantError(t, s.try(t.Context(), text(fill(9, 0)+"RUN touch /g\nRUN exit 1"), nil).err, api.CodeBuildFailed, "status 1")
	wantError(t, s.try(t.Context(), text(fill(20, 0)), nil).err, api.CodeNodeDiskFull, "budget")
	wantError(t, s.try(t.Context(), text("FROM base"), nil, it.File("big", strings.Repeat("x", budget))).err, api.CodeNodeDiskFull, "budget")
	equal(t, "the idle import is there", slices.ContainsFunc(must(s.ListImages(t.Context())).Images, func(i api.Image) bool { return i.Name == "idle" }), true)
	testenv.Eventually(t, "the layers are within the budget", func() bool {
		var total int64
		err := filepath.Walk(layers, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				total += info.Size()
			}
			return err
		})
		return err == nil && total <= budget
	})
}

func TestBaseImagesComeFromWhereTheSettingSays(t *testing.T) {
	t.Parallel()
	mirror := it.StartRegistry(t)
	mirror.Push(t, "hub/library/tiny:2", it.Image{Layers: [][]byte{it.Tar(t, it.File("mark", "mirrored"))}})
	s := newSite(t, func(cfg *node.Config) {
		cfg.BaseImages = []string{"docker.io/*=" + mirror.Host + "/hub/*", "debian:12=base"}
	})
	s.build(text("FROM docker.io/library/debian:12\nCOPY --from=tiny:2 /mark /"))
	equal(t, "the image", s.shell("built", "cat /mark /old/a"), "mirroreda")
	s.build(text("FROM built\nRUN echo -n local >/mark"))
	equal(t, "one on an image that no mirror has", s.shell("built", "cat /mark"), "local")
}

func TestAPulledBaseShowsItsProgress(t *testing.T) {
	t.Parallel()
	registry, layer := it.StartRegistry(t), it.Tar(t, it.File("mark", "pulled"))
	registry.Push(t, "tiny", it.Image{Layers: [][]byte{layer}})
	s, compressed := newSite(t), it.Gzip(t, layer)
	shown := make(chan struct{})
	registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, it.Digest(compressed)) {
			<-shown
		}
		next.ServeHTTP(w, r)
	})
	var last api.BuildEvent
	o := s.try(t.Context(), text("FROM "+registry.Host+"/tiny"), func(event api.BuildEvent) {
		if event.Type != api.BuildProgress {
			return
		} else if last.Type == "" {
			close(shown)
		}
		last = event
	})
	size := int64(len(compressed))
	equal(t, "its error", o.err, nil)
	equal(t, "the last progress", last, api.BuildEvent{Type: api.BuildProgress, Step: 1, Steps: 1, Line: 1, DoneBytes: size, TotalBytes: size})
}

func TestALazyFileThatCannotBeLoadedIsNoFaultOfTheBuild(t *testing.T) {
	t.Parallel()
	registry, s := it.StartRegistry(t), newSite(t)
	entries := []it.Entry{it.Dir("bin")} // which is a link in the base, so that a stack needs a patch
	for i, name := range []string{"bin/read", "bin/copied", "bin/unread"} {
		data := make([]byte, 5<<20) // each in blocks of its own
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(data)
		entries = append(entries, it.File(name, string(data)).WithMode(0o755))
	}
	must(s.ImportLayer(t.Context(), "kit", bytes.NewReader(it.Tar(t, entries...)), api.LayerOptions{}))
	kit, app := registry.Host+"/kit", registry.Host+"/app"
	must(s.PushImage(t.Context(), api.PushRequest{Image: "kit", Reference: kit}, nil))
	s.build(text("FROM base\nCOPY --from=kit /bin /kit"))
	must(s.PushImage(t.Context(), api.PushRequest{Image: "built", Reference: app}, nil))
	want := s.shell("built", "busybox md5sum /kit/copied /kit/read")

	s = newSite(t)
	s.build(text("FROM " + app + "\nCOPY --from=" + kit + " /bin/copied /kit/\nRUN chmod 700 /kit/read"))
	equal(t, "what was built on lazy images", s.shell("built", "busybox md5sum /kit/copied /kit/read"), want)

	registry.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusNotFound) })
	for _, step := range []string{
		"COPY --from=" + kit + " /bin/unread /", "RUN --mount=from=" + kit + ",target=/m true", "RUN cat /kit/unread || true", `RUN ["/kit/unread"]`,
	} {
		wantError(t, s.try(t.Context(), text("FROM "+app+"\n"+step), nil).err, api.CodeRegistryUnavailable, "line 2")
	}
	_, err := s.Create(t.Context(), api.CreateRequest{Image: "base", Layers: []string{kit}})
	wantError(t, err, api.CodeRegistryUnavailable, "could not be loaded")
}

func TestBuildsOnTheHostImageAndUnderGVisor(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.build(text("FROM host\nWORKDIR /srv/w\nCOPY a /bin/\nRUN cat /usr/bin/a > copy\nUSER user"), it.File("a", "text"))
	equal(t, "on host", s.shell("built", "cat copy; id -un"), "textuser")
	if testing.Short() {
		return
	}
	s = newSite(t, nodetest.WithGVisor(t))
	s.build(text("FROM base\nRUN cat /proc/version > /kernel; rm /old/a; touch /old/c; chown 5:6 /old/c"))
	equal(t, "under gVisor", s.shell("built", `[ "$(cat /kernel)" = "$(cat /proc/version)" ] && ls /old && stat -c %u:%g /old/c`), "b\nc\n5:6")
}

// The host image is a live /usr, whose mounts no sandbox sees.
func TestACopyFromTheHostImageSeesNoMountBeneathIt(t *testing.T) {
	t.Parallel()
	if !testenv.InOwnNamespaces(t) {
		return
	}
	if err := unix.Mount("tmpfs", "/usr/share/doc", "tmpfs", 0, ""); err != nil {
		t.Fatal(err)
	}
	must(os.Create("/usr/share/doc/mounted")).Close()
	wantError(t, newSite(t).try(t.Context(), text("FROM base\nCOPY --from=host /usr/share/doc/mounted /"), nil).err, api.CodeBuildFailed, "has no")
}

func TestRunAndAddReachOnlyTheAllowList(t *testing.T) {
	t.Parallel()
	if !testenv.InOwnNamespaces(t) {
		return
	}
	const public, private = "http://" + testenv.PublicAddress, "http://" + testenv.PrivateAddress
	archive := it.Gzip(t, it.Tar(t, it.File("unpacked", "u")))
	mux := http.NewServeMux()
	mux.HandleFunc("/file", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "fetched") })
	mux.HandleFunc("/a.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) })
	mux.HandleFunc("/cut", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "9") })
	mux.Handle("/away", http.RedirectHandler(private+"/file", http.StatusFound))
	testenv.Outside(t)(func() {
		listener := must(net.Listen("tcp", ":80"))
		go func() { _ = http.Serve(listener, mux) }()
	})
	s := newSite(t, func(cfg *node.Config) { cfg.EgressResolver = testenv.PublicAddress })
	try := func(steps string, allow ...string) error {
		return s.try(t.Context(), api.BuildRequest{DockerfileText: "FROM base\n" + steps, Allow: allow}, nil).err
	}
	fetch := "wget -q -O /ran " + public + "/file"
	equal(t, "allowed", try("RUN "+fetch+"\nADD --checksum="+it.Digest([]byte("fetched"))+" "+public+"/file?q "+"/d/\nADD "+public+"/a.tgz /d/\nADD --unpack "+public+"/a.tgz /d/",
		testenv.PublicAddress+":80"), nil)
	equal(t, "the files", s.shell("built", "cat /ran /d/file /d/unpacked; stat -c ' %a' /d/a.tgz"), "fetchedfetchedu 600")

	wantError(t, try("RUN "+fetch), api.CodeBuildFailed, "no network") // and not from the cache
	wantError(t, try("RUN "+fetch, testenv.PublicAddress+":81"), api.CodeBuildFailed, "refused")
	wantError(t, try("RUN --network=none "+fetch, "*"), api.CodeBuildFailed, "unreachable")
	wantError(t, try("ADD "+public+"/file /"), api.CodeBuildFailed, "not on the allow-list")
	wantError(t, try("ADD http://files.example/file /", "other.example"), api.CodeBuildFailed, "not on the allow-list")
	wantError(t, try("ADD "+public+"/away /", "*", testenv.PrivateAddress), api.CodeBuildFailed, "it is internal")
	wantError(t, try("ADD "+public+"/absent /", "*"), api.CodeBuildFailed, "404")
	wantError(t, try("ADD "+public+"/cut /", "*"), api.CodeBuildFailed, "broke off")
	wantError(t, try("ADD --checksum="+it.Digest(nil)+" "+public+"/file /", "*"), api.CodeBuildFailed, "checksum")
}

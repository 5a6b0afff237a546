//go:build linux

package build_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/peer"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

type comparison struct {
	name, dockerfile string
	// plain says the same without what Docker 20.10 lacks.
	plain  string
	args   map[string]string
	target string
	// ignore has Docker's client pack a directory, since its engine takes a tar as it is, owners and all.
	ignore string
}

var comparisons = []comparison{
	{name: "Copy", dockerfile: `FROM base
COPY file.txt /renamed
COPY file.txt run.sh /new/deep/
COPY tree /tree
COPY tree/ /home/app
COPY *.txt tre?/s*/*.py /globbed/
COPY link /followed
COPY dirlink /followed-dir/
COPY run.sh /bin/
COPY file.txt /tmp
COPY ["with space", "/with space/"]
COPY --chown=app:staff tree /owned/by/app
COPY --chown=1234 file.txt /numeric/
COPY --chown=app --chmod=750 tree file.txt /home/
COPY --chmod=0500 run.sh /mode
WORKDIR /w
COPY file.txt .
COPY ../file.txt sub/../relative
COPY file.txt nothing* ./`},
	{name: "Add", dockerfile: `FROM base
ADD plain.tar /plain
ADD packed.tgz /
ADD text.gz file.txt /kept/
ADD --chown=7:8 tree /added
COPY plain.tar /copied/`},
	{name: "Run", dockerfile: `FROM base
RUN rm /old/a && mv /old /moved && mkdir /old && echo new > /old/c && ln /old/c /old/d && mkfifo /fifo && chmod 2750 /moved \
    # a comment
    && chown 5:6 /moved/b && (echo changed >> /etc/hosts || true) && ln -s /nowhere /dangling
USER app
WORKDIR /home/app/made
WORKDIR ../other
RUN echo "$(id -u) $(id -G) $HOME $(pwd) $(umask)" > /tmp/who
WORKDIR /
USER 77:78
SHELL ["/bin/sh", "-c", "echo \"$0 $(id -u) $(id -g)\" > /tmp/shell"]
RUN as typed $KEPT
RUN ["touch", "/tmp/$KEPT"]
CMD in the shell`},
	{name: "Stages", args: map[string]string{"GIVEN": "by the caller", "BASE": "base", "UNUSED": "x", "http_proxy": "p"}, target: "final", dockerfile: `ARG BASE=missing
ARG GLOBAL=global
FROM ${BASE} AS Maker
ARG GLOBAL
ARG GIVEN=default
ENV A=1 B="two words" C=a\ b
ENV A=2 D=$A E=${UNSET:-fallback} F=${KEPT:+set} PATH=/extra:$PATH G='$A'
ENV OLD form with spaces
ARG SHADOWED=arg
ENV SHADOWED=env
RUN mkdir -p /out/d && echo "$GLOBAL|$GIVEN|$UNUSED|$SHADOWED|$D|$http_proxy" > /out/d/vars && chown -R 9:9 /out/d && ln -s /out/d/vars /out/abs
FROM missing AS unneeded
RUN false
FROM scratch AS bare
COPY --from=0 /out /
FROM maker AS final
COPY --from=bare / /bare/
COPY --from=maker /out/abs /through-link
COPY --from=base --chown=3:4 /old /from-image
LABEL a=$A "b c"="d" from=final
EXPOSE 80 53/UDP 7000-7002
VOLUME ["/v1", "/v2"]
STOPSIGNAL SIGINT
HEALTHCHECK --interval=5s --retries=2 CMD cat /out
MAINTAINER someone
ENTRYPOINT ["echo", "$A"]
FROM missing`},
	{name: "Ignore", ignore: "# note\n*.t*\n!file.txt\n**/*.py\ntree/private\n!tree/private/shown\n/dirlink\nDockerfile\n.dockerignore\n", dockerfile: `FROM scratch
COPY . /all
CMD ["kept"]
WORKDIR /all
ENTRYPOINT in a shell`},
	{name: "Newer", dockerfile: `# syntax=docker/dockerfile:1
FROM base
ARG V=1.2.3
RUN <<EOF
echo "one $V" > /one
echo two >> /one
EOF
RUN <<-'EOF'
	#!/bin/cat
	not run by a shell
	EOF
RUN cat <<A > /a && cat <<'B' > /b
$V
A
$V
B
COPY --chmod=700 <<one <<"two" /docs/
"${V%.*}"
one
$V
two
COPY --link --exclude=private --exclude=**/*.py --chmod=go-rwx tree/sub /sub
COPY --parents tree/./**/*.py /parents/
RUN --mount=type=cache,target=/old --mount=type=tmpfs,target=/scratch --mount=source=tree,target=/src --mount=from=base,source=/old/a,target=/a.txt \
    ls /old > /seen && touch /old/x /scratch/x && cat /src/sub/m.py /a.txt >> /seen`, plain: `FROM base
RUN printf 'one 1.2.3\ntwo\n' > /one && echo 1.2.3 > /a && echo '$V' > /b && mkdir /docs && echo '"1.2"' > /docs/one && echo '$V' > /docs/two && \
    chmod 700 /docs/* && mkdir /sub && printf data > /sub/data && chmod 600 /sub/data && printf ma > /seen
COPY tree/sub /parents/sub
RUN rm /parents/sub/data && chmod 711 /parents/sub`},
}

func comparedContext(t *testing.T, dockerfile, ignore string) []byte {
	archive := it.Tar(t, it.Dir("./"), it.File("tmp/implied", "i").WithOwner(11, 12), it.Dir("opt").WithMode(0o700), it.File("opt/x", "x").WithMode(0o4711),
		it.HardLink("opt/y", "opt/x").WithMode(0o4711), it.Symlink("opt/z", "x"), it.File("bin/through", "t"))
	entries := []it.Entry{
		it.File("Dockerfile", dockerfile), it.File(".dockerignore", ignore),
		it.File("file.txt", "text").WithMode(0o664), it.File("run.sh", "#!/bin/sh").WithMode(0o755), it.File("with space", ""),
		it.File("owned", "").WithOwner(500, 500),
		it.Symlink("link", "tree/sub/data"), it.Symlink("dirlink", "/tree/sub"),
		it.Dir("tree").WithMode(0o700), it.Dir("tree/empty"), it.File("tree/.hidden", "h"), it.Symlink("tree/out", "/etc/passwd"),
		it.Dir("tree/private"), it.File("tree/private/key", "k"), it.File("tree/private/shown", "s"),
		it.Dir("tree/sub").WithMode(0o711), it.File("tree/sub/data", "data"), it.File("tree/sub/m.py", "m"),
		it.File("plain.tar", string(archive)), it.File("packed.tgz", string(it.Gzip(t, archive))), it.File("text.gz", string(it.Gzip(t, []byte("no tar")))),
	}
	return it.Tar(t, entries...)
}

// engine calls a private Docker's API, as its BuildKit needs no plug-in that way.
type engine struct {
	*peer.Docker
	http.Client
}

func startEngine(t testing.TB) *engine {
	testenv.Program(t, "dockerd")
	docker := must(peer.StartEmptyDocker(context.Background(), t.TempDir()))
	t.Cleanup(func() {
		if err := docker.Stop(); err != nil {
			t.Error(err)
		}
	})
	return &engine{docker, http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(docker.Host(), "unix://"))
	}}}}
}

func (e *engine) call(t testing.TB, method, target string, body []byte) []byte {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), method, "http://docker"+target, bytes.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	reply, err := e.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	answer := must(io.ReadAll(reply.Body))
	if _, failure, failed := bytes.Cut(answer, []byte(`{"errorDetail"`)); reply.StatusCode >= http.StatusMultipleChoices || failed && method == http.MethodPost {
		t.Fatalf("%s: %.500s %.500s", target, failure, answer)
	}
	return answer
}

func (e *engine) build(t *testing.T, c comparison) (files []string, config v1.Config) {
	tag := strings.ToLower(c.name)
	query := url.Values{"version": {"2"}, "t": {tag}, "networkmode": {"none"}, "target": {c.target}, "buildargs": {string(must(json.Marshal(c.args)))}}
	if archive := comparedContext(t, cmp.Or(c.plain, c.dockerfile), c.ignore); c.ignore == "" {
		e.call(t, http.MethodPost, "/build?"+query.Encode(), archive)
	} else {
		client := exec.Command("sh", append([]string{"-c", `tar -x && DOCKER_BUILDKIT=0 "$@" build -t "$0" .`, tag}, e.Command()...)...)
		client.Dir, client.Stdin = t.TempDir(), bytes.NewReader(archive)
		if out, err := client.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	var inspected struct{ Config v1.Config }
	if err := json.Unmarshal(e.call(t, http.MethodGet, "/images/"+tag+"/json", nil), &inspected); err != nil {
		t.Fatal(err)
	}
	e.call(t, http.MethodPost, "/containers/create?name=c"+tag, fmt.Appendf(nil, `{"Image": %q, "Cmd": ["none"]}`, tag))
	return listing(bytes.NewReader(e.call(t, http.MethodGet, "/containers/c"+tag+"/export", nil)), true), inspected.Config
}

// listing has a line for each file, but for those that a container gets from its engine.
func listing(archive io.Reader, ofContainer bool) (lines []string) {
	described, links := map[string]string{}, map[string][]string{}
	for reader := tar.NewReader(archive); ; {
		h, err := reader.Next()
		if err == io.EOF {
			break
		}
		at := path.Join("/", must(h, err).Name)
		top := strings.Split(at, "/")[1]
		if slices.Contains([]string{"", "dev", "proc", "sys", ".dockerenv", "v1", "v2", "stargz.index.json", ".no.prefetch.landmark"}, top) || at == "/etc" ||
			ofContainer && top == "etc" && at != "/etc/passwd" && at != "/etc/group" {
			continue
		}
		if h.Typeflag == tar.TypeLink {
			first := path.Join("/", h.Linkname)
			links[first] = append(links[first], at)
		} else {
			content := readAll(reader)
			described[at] = fmt.Sprintf("%v %d:%d %s %.60q %.15s", h.FileInfo().Mode(), h.Uid, h.Gid, h.Linkname, content, it.Digest([]byte(content)))
		}
	}
	for at, description := range described {
		lines = append(lines, fmt.Sprint(slices.Sorted(slices.Values(append(links[at], at))), " ", description))
	}
	slices.Sort(lines)
	return lines
}

func TestImagesAreAsDockerBuildsThem(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("short runs leave out Docker")
	}
	s, docker, registry := newSite(t), startEngine(t), it.StartRegistry(t)
	docker.call(t, http.MethodPost, "/images/load", baseArchive(t))
	for _, c := range comparisons {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			tag := strings.ToLower(c.name)
			req := api.BuildRequest{Name: tag, Args: c.args, Target: c.target}
			if _, err := s.BuildImage(t.Context(), req, bytes.NewReader(comparedContext(t, c.dockerfile, c.ignore)), nil); err != nil {
				t.Fatal(err)
			}
			pushed := must(s.PushImage(t.Context(), api.PushRequest{Image: tag, Reference: registry.Host + "/" + tag}, nil))
			ours := must(remote.Image(must(name.ParseReference(pushed.Reference))))
			got, gotConfig := listing(mutate.Extract(ours), false), must(ours.ConfigFile()).Config
			want, wantConfig := docker.build(t, c)
			for _, line := range slices.Concat(got, want) {
				if inOurs, inDockers := slices.Contains(got, line), slices.Contains(want, line); !inOurs || !inDockers {
					t.Errorf("ours %-5v Docker's %-5v %s", inOurs, inDockers, line)
				}
			}
			wantConfig.ArgsEscaped, wantConfig.Image = false, "" // for Windows, and for the old builder's cache
			equal(t, "the configuration", string(must(json.Marshal(gotConfig))), string(must(json.Marshal(wantConfig))))
			if len(want) < 10 {
				t.Errorf("Docker's image has only %q", want)
			}
		})
	}
}

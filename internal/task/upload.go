package task

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Part is a directory of a task, which is kept as a tar of its contents.
type Part string

// The parts.
const (
	PartEnvironment Part = "environment"
	PartTests       Part = "tests"
	PartSolution    Part = "solution"
)

const specFile, instructionFile = "task.toml", "instruction.md"

// upload is a task's tar, taken apart.
type upload struct {
	root    string // the directory in the tar that has task.toml, or ""
	texts   map[string][]byte
	present map[string]bool // by path in the task
	lines   []string        // one for each entry, to be hashed
	tests   testsReader
	secrets []SecretFile
	bytes   int64
}

// spool copies a tar to a file, unpacked and checked, and returns the directory in it that is the task.
func spool(r io.Reader, to io.Writer) (root string, err error) {
	buffered := bufio.NewReader(r)
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		if r, err = gzip.NewReader(buffered); err != nil {
			return "", notTar(err)
		}
	} else {
		r = buffered
	}
	var roots []string
	var total int64
	var older bool
	in, out := tar.NewReader(r), tar.NewWriter(to)
	for count := 0; ; count++ {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return "", notTar(err)
		}
		if total += min(header.Size, api.MaxTaskBytes+1); total > api.MaxTaskBytes || count == api.MaxTaskEntries {
			return "", api.Errorf(api.CodeTooLarge, "a task may have %d files and %d MiB", api.MaxTaskEntries, api.MaxTaskBytes>>20)
		}
		if err := copyPortable(out, header, in); err != nil {
			return "", err
		}
		if dir, name := path.Split(path.Clean("/" + header.Name)[1:]); strings.Count(dir, "/") <= 1 {
			if older = older || name == "task.yaml"; name == specFile {
				roots = append(roots, dir)
			}
		}
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(r, 1<<20)); err != nil { // only its end shows that a gzip is whole
		return "", notTar(err)
	}
	switch slices.Sort(roots); {
	case len(roots) == 0 && older:
		return "", unsupported("Terminal-Bench 1 tasks, which have a task.yaml")
	case len(roots) == 0:
		return "", invalid("the task has no %s", specFile)
	case roots[0] != "" && roots[0] != roots[len(roots)-1]:
		return "", invalid("the tar has %d tasks: upload each by itself", len(roots))
	}
	return roots[0], out.Close()
}

func notTar(err error) error {
	if _, local := errors.AsType[*fs.PathError](err); local || api.CodeOf(err) != "" {
		return err
	}
	return api.Errorf(api.CodeInvalidArchive, "the body is not a whole tar: %w", err)
}

// copyPortable copies a file, directory or link as root's, under a clean name.
func copyPortable(out *tar.Writer, header *tar.Header, contents io.Reader) error {
	if slices.Contains(strings.Split(header.Name, "/"), "..") || max(len(header.Name), len(header.Linkname)) > api.MaxPathBytes {
		return api.Errorf(api.CodeInvalidArchive, "the entry %.200q leads out of the task, or has too long a name", header.Name)
	}
	kept := &tar.Header{Name: path.Clean("/" + header.Name)[1:], Typeflag: header.Typeflag, Mode: header.Mode & 0o777, ModTime: header.ModTime}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		kept.Typeflag, kept.Size = tar.TypeReg, header.Size
	case tar.TypeSymlink:
		kept.Linkname = header.Linkname
	case tar.TypeLink:
		kept.Linkname = path.Clean("/" + header.Linkname)[1:]
	case tar.TypeDir:
	default:
		return nil
	}
	if kept.Name == "" || strings.HasPrefix(path.Base(kept.Name), "._") { // macOS's tar adds those
		return nil
	}
	err := out.WriteHeader(kept)
	if err == nil {
		_, err = io.CopyN(out, contents, kept.Size)
	}
	if err != nil {
		return notTar(err)
	}
	return nil
}

// split writes each part of a spooled task to a tar in dir.
func split(spooled *os.File, root, dir string) (_ *upload, err error) {
	u := &upload{root: strings.TrimSuffix(root, "/"), texts: map[string][]byte{}, present: map[string]bool{}}
	parts := map[Part]*tar.Writer{}
	for _, part := range [...]Part{PartEnvironment, PartTests, PartSolution} {
		file, errCreate := os.OpenFile(partPath(dir, part), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errCreate != nil {
			return nil, errCreate
		}
		buffered := bufio.NewWriter(file)
		parts[part] = tar.NewWriter(buffered)
		defer func() { err = cmp.Or(err, errors.Join(parts[part].Close(), buffered.Flush(), file.Close())) }()
	}
	if _, err := spooled.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	files := map[string]*io.SectionReader{}
	for in := tar.NewReader(spooled); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return u, nil
		}
		offset, errSeek := spooled.Seek(0, io.SeekCurrent)
		if err := cmp.Or(err, errSeek); err != nil {
			return nil, err
		}
		contents := io.NewSectionReader(spooled, offset, header.Size)
		if header.Typeflag == tar.TypeLink { // its first name may be in another part
			if contents = files[header.Linkname]; contents == nil {
				return nil, api.Errorf(api.CodeInvalidArchive, "the entry %.200q is a hard link to no earlier file", header.Name)
			}
			header.Typeflag, header.Linkname, header.Size = tar.TypeReg, "", contents.Size()
		}
		if files[header.Name], u.bytes = contents, u.bytes+header.Size; u.bytes > api.MaxTaskBytes {
			return nil, api.Errorf(api.CodeTooLarge, "a task may have %d MiB, with each hard link counted", api.MaxTaskBytes>>20)
		}
		if name, inTask := strings.CutPrefix(header.Name, root); inTask {
			if err := u.take(name, header, io.NewSectionReader(contents, 0, header.Size), parts); err != nil {
				return nil, err
			}
		}
	}
}

func (u *upload) take(name string, header *tar.Header, contents io.Reader, parts map[Part]*tar.Writer) (err error) {
	top, rest, _ := strings.Cut(name, "/")
	out, isText := parts[Part(top)], name == specFile || name == instructionFile
	if u.present[name], u.present[top] = true, true; out == nil && !isText || rest == "" && header.Typeflag == tar.TypeDir {
		return nil
	} else if rest == "" && header.Typeflag != tar.TypeReg || out != nil && rest == "" {
		return invalid("%s is a link, or the wrong kind of file", name)
	} else if isText && header.Size > api.MaxTaskTextBytes {
		return api.Errorf(api.CodeTooLarge, "%s may have %d bytes", name, api.MaxTaskTextBytes)
	}
	hidden, hash := Part(top) == PartTests || Part(top) == PartSolution, sha256.New()
	contents, size := io.TeeReader(contents, hash), header.Size
	if header.Typeflag == tar.TypeReg && header.Size <= api.MaxTaskTextBytes && (isText || hidden) {
		data, err := io.ReadAll(contents)
		if err != nil {
			return err
		}
		switch {
		case isText:
			u.texts[name] = data
		case name == "tests/test.sh" || name == "solution/solve.sh":
			header.Mode |= 0o755
			data = AsScript(data)
		case bytes.HasPrefix(bytes.TrimPrefix(data, []byte("\ufeff")), []byte("#!")) && path.Ext(name) == ".sh":
			data = AsScript(data)
		}
		if header.Size, contents = int64(len(data)), bytes.NewReader(data); Part(top) == PartTests {
			u.tests.read(rest, data)
		}
	} else if Part(top) == PartTests && header.Typeflag == tar.TypeReg {
		u.tests.unread = true
	}
	if out != nil {
		if header.Name, header.Format = rest, tar.FormatUnknown; hidden { // any user runs them, whatever the uploader's umask
			header.Mode |= 0o444 | header.Mode>>6&1*0o111
		}
		if err = out.WriteHeader(header); err == nil {
			_, err = io.Copy(out, contents)
		}
	}
	digest := hex.EncodeToString(hash.Sum(nil))
	if u.lines = append(u.lines, fmt.Sprintf("%q %c %o %q %s", name, header.Typeflag, header.Mode, header.Linkname, digest)); hidden && size >= minSecretBytes {
		u.secrets = append(u.secrets, SecretFile{Path: name, Size: size, SHA256: digest})
	}
	return err
}

// AsScript mends a script that was saved on Windows, which no shell would run.
func AsScript(data []byte) []byte {
	text := decodeText(data)
	if first, _, _ := strings.Cut(text, "\n"); strings.HasSuffix(first, "\r") {
		text = strings.ReplaceAll(text, "\r\n", "\n")
	}
	return []byte(text)
}

func partPath(dir string, part Part) string { return filepath.Join(dir, string(part)+".tar") }

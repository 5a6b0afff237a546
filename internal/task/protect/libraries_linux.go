package protect

import (
	"archive/tar"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// libraries are the shared objects that protected programs load.
type libraries struct {
	names, dirs, fixed, ways set
}

const loaderCache = "/etc/ld.so.cache"

// The loader searches these, within each of its directories, before the directory itself.
var hardwareDirs = setOf("glibc-hwcaps tls x86_64 haswell xeon_phi avx512_1 aarch64 atomics")

func (s *Survey) libraryDirs(image *view) []string {
	dirs := slices.DeleteFunc(strings.Split(s.getenv("LD_LIBRARY_PATH"), ":"), func(dir string) bool { return !path.IsAbs(dir) })
	return slices.Concat(dirs, image.glob("/lib/*-linux-*"), image.glob("/usr/lib/*-linux-*"), []string{"/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib"})
}

// loadLibraries waits until it is needed, as it reads every program, which a lazy image must first fetch.
func (s *Survey) loadLibraries(image *view) *libraries {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.libraries != nil {
		return s.libraries
	}
	l := &libraries{set{}, set{}, set{}, set{}}
	usual, seen := s.libraryDirs(image), set{}
	for queue := slices.Clone(s.binaries); len(queue) > 0; queue = queue[1:] {
		if seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		needed, search := readDynamic(image, queue[0])
		search = append(search, usual...)
		for _, dir := range search {
			if !seen[dir] {
				seen[dir], l.dirs[follow(image, dir, l.fixed, l.ways)] = true, true
			}
		}
		for _, name := range needed {
			l.names[path.Base(name)] = true
			for _, dir := range search {
				at := name
				if !path.IsAbs(name) {
					at = path.Join(dir, name)
				}
				if !seen["?"+at] && image.is(image.resolve(at, nil), tar.TypeReg) {
					file := follow(image, at, l.fixed, l.ways)
					l.fixed[file], queue = true, append(queue, file)
				}
				seen["?"+at] = true
			}
		}
	}
	if image.err == nil {
		s.libraries = l
	}
	return l
}

// readDynamic returns the loader and libraries that a program needs, and the directories that it names for them.
func readDynamic(image *view, name string) (needed, dirs []string) {
	entry := image.at(name)
	if entry == nil || entry.Typeflag != tar.TypeReg {
		return nil, nil
	}
	file, err := entry.Open()
	if image.err = cmp.Or(image.err, err); err != nil {
		return nil, nil
	}
	defer file.Close()
	defer func() { _ = recover() }() // debug/elf may panic on a malformed file, which no loader would run
	program, err := elf.NewFile(file)
	if err != nil {
		return nil, nil // a script
	}
	for _, section := range program.Sections {
		if (section.Type == elf.SHT_DYNAMIC || section.Name == ".dynstr") && (section.Size > 64<<20 || section.Flags&elf.SHF_COMPRESSED != 0) {
			return nil, nil
		}
	}
	needed, _ = program.ImportedLibraries()
	for _, header := range program.Progs {
		if header.Type == elf.PT_INTERP {
			loader, _ := io.ReadAll(io.LimitReader(header.Open(), maxResolvedBytes))
			needed = append(needed, strings.TrimRight(string(loader), "\x00"))
		}
	}
	for _, tag := range [...]elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		lists, _ := program.DynString(tag)
		origin := strings.NewReplacer("$ORIGIN", path.Dir(name), "${ORIGIN}", path.Dir(name))
		for dir := range strings.SplitSeq(origin.Replace(strings.Join(lists, ":")), ":") {
			if path.IsAbs(dir) {
				dirs = append(dirs, dir)
			}
		}
	}
	return needed, dirs
}

// changesLibrary reports whether a change bears on what protected programs load.
func (r *review) changesLibrary(name string) bool {
	dir, base := path.Dir(name), path.Base(name)
	if !strings.Contains(base, ".so") && !hardwareDirs[base] || strings.Contains(name, "-packages/") {
		return false
	}
	l := r.loadLibraries(r.image)
	if name == loaderCache {
		was, _ := r.image.read(name)
		now, _ := r.files.read(name)
		before, _ := cacheEntries(was, l.names)
		after, understood := cacheEntries(now, l.names)
		return !understood || !slices.Equal(before, after)
	}
	return l.fixed[name] || l.dirs[dir] && (l.names[base] || hardwareDirs[base])
}

// The loader compares the numbers in names by their values.
var leadingZeros = pattern.Lazy(`(^|\D)0+(\d)`)

// cacheEntries returns what glibc's cache says of the libraries with those names.
func cacheEntries(cache string, names set) (entries []string, understood bool) {
	const magic, headerBytes, entryBytes = "glibc-ld.so.cache1.1", 48, 24
	word := func(at int) int { return int(binary.LittleEndian.Uint32([]byte(cache[at : at+4]))) }
	if rest, isOld := strings.CutPrefix(cache, "ld.so-1.7.0\x00"); isOld && len(rest) >= 4 { // the newer table follows the older
		cache = cache[min(len(cache), (16+12*word(12)+7)&^7):]
	}
	if len(cache) < headerBytes || !strings.HasPrefix(cache, magic) || word(len(magic)) > (len(cache)-headerBytes)/entryBytes {
		return nil, false
	}
	text := func(at int) string {
		rest := cache[min(word(at), len(cache)):]
		text, _, _ := strings.Cut(rest[:min(len(rest), maxResolvedBytes)], "\x00")
		return text
	}
	wanted := set{}
	for name := range names {
		wanted[leadingZeros().ReplaceAllString(name, "$1$2")] = true
	}
	for i := range word(len(magic)) {
		if at := headerBytes + i*entryBytes; wanted[leadingZeros().ReplaceAllString(text(at+4), "$1$2")] {
			entries = append(entries, fmt.Sprint(text(at+4), " ", text(at+8)))
		}
	}
	return entries, true
}

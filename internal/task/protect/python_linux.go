package protect

import (
	"archive/tar"
	"path"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

var (
	// runnerModules are pytest, what it imports, and what an image's own .pth files do.
	runnerModules = setOf("pytest _pytest py pluggy iniconfig packaging pygments exceptiongroup tomli _distutils_hack _virtualenv")
	// hookModules run at start-up wherever they are found.
	hookModules = setOf("sitecustomize usercustomize apport_python_hook")
	// absentModules are of other systems. The standard library tries to import them.
	absentModules = setOf("org java nt msvcrt winreg _winreg _winapi _wmi _scproxy _overlapped")
	// Packages add these to a standard library.
	optionalModules = setOf("_tkinter _gdbm _dbm")
	// Nothing imports these, though a standard library has them.
	idleModules  = setOf("test this antigravity turtle turtledemo idlelib")
	pytestConfig = setOf("pytest.ini .pytest.ini pytest.toml .pytest.toml")

	moduleFile = pattern.Lazy(`^([^.]+)(\.[^/]*)?\.(py|pyc|so)$`)
)

// addPython protects an interpreter, which is the file behind a name in binDir.
func (s *Survey) addPython(image *view, binDir, file string) {
	for _, bin := range [...]string{binDir, path.Dir(file)} {
		prefix := path.Dir(bin)
		for _, name := range [...]string{bin + "/pyvenv.cfg", prefix + "/pyvenv.cfg", bin + "/pybuilddir.txt", bin + "/lib", file + "._pth"} {
			s.fix(image, name)
		}
		for _, dir := range image.glob(path.Join(prefix, "lib*/py*.*")) {
			version := path.Base(dir)
			if s.sites[dir+"/site-packages"] {
				continue
			}
			if image.has(dir+"/os.py") || image.has(dir+"/os.pyc") {
				s.addStdlib(image, dir)
			}
			sites := []string{dir + "/site-packages", dir + "/dist-packages", prefix + "/lib/python3/dist-packages", prefix + "/local/lib/" + version + "/dist-packages"}
			for _, site := range append(sites, s.expand("~/.local/lib/"+version+"/site-packages")...) {
				s.addSite(image, s.guardDir(image, site))
			}
		}
	}
}

func (s *Survey) addStdlib(image *view, dir string) {
	s.stdlibs[s.guardDir(image, dir)], s.trees[dir] = true, true
	s.fix(image, path.Join(path.Dir(dir), strings.ReplaceAll(path.Base(dir), ".", "")+".zip"))
	s.fix(image, dir+"/sitecustomize.py") // Debian links it to /etc
	for _, within := range [...]string{dir, dir + "/lib-dynload"} {
		for _, name := range image.list(within) {
			if module, _, _ := strings.Cut(name, "."); !idleModules[module] {
				s.stdlibModules[module] = true
			}
			if strings.HasSuffix(name, ".so") {
				s.binaries = append(s.binaries, path.Join(within, name))
			}
		}
	}
}

func (s *Survey) addSite(image *view, dir string) {
	s.sites[dir] = true
	for module := range runnerModules {
		if image.has(path.Join(dir, module)) || image.has(path.Join(dir, module+".py")) {
			s.runnerModules[module] = true
			s.fix(image, path.Join(dir, module))
		}
	}
}

// moduleOf says which module an import would find in a file, and in which directory. The name is "" if there is none.
func moduleOf(c delta.Change) (dir, name string) {
	dir, base := path.Dir(c.Path), path.Base(c.Path)
	match := moduleFile().FindStringSubmatch(base)
	switch {
	case match == nil && c.IsLink && !strings.Contains(base, "."):
		return dir, base
	case match == nil || c.IsDir:
		return "", ""
	case path.Base(dir) == "__pycache__":
		dir = path.Dir(dir)
	}
	if match[1] == "__init__" {
		return path.Dir(dir), path.Base(dir)
	}
	return dir, match[1]
}

// changesPython reports whether a change would run as Python or pytest starts, or would stand in for their code.
func (r *review) changesPython(c delta.Change) bool {
	parent, base := path.Dir(c.Path), path.Base(c.Path)
	dir, module := moduleOf(c)
	site, inPackages := r.sites.holder(parent), strings.Contains(c.Path, "-packages/")
	added := c.Kind == api.ChangeAdded
	switch lower := strings.ToLower(base); {
	case c.IsLink && (base == "__pycache__" || strings.HasSuffix(lower, ".dist-info") || strings.HasSuffix(lower, "egg-info")):
		return true
	case !inPackages && (module == "conftest" || pytestConfig[base]):
		return true
	case parent == site && !c.IsDir && !added && strings.HasPrefix(base, "__editable___") && c.Kind != api.ChangeDeleted:
		return true // an image's .pth file runs it
	case parent == site && r.runnerModules[strings.ToLower(strings.FieldsFunc(base+"-x", func(c rune) bool { return c == '.' || c == '-' })[0])]:
		return true
	case module == "":
		return false
	case hookModules[module] || absentModules[module] && added || strings.HasSuffix(dir, "/org/python"):
		return r.sites[dir] || r.stdlibs[dir] || !r.files.has(path.Join(dir, "__init__.py")) || module == "core" || r.importDirs[dir]
	case site != "":
		return dir == site && (r.runnerModules[module] || strings.HasPrefix(module, "__editable___") && r.inImage(dir, module) && added)
	case r.stdlibs.holder(parent) != "":
		atTop := r.stdlibs[dir] || path.Base(dir) == "lib-dynload"
		return r.inImage(dir, module) || atTop && (r.stdlibModules[module] || module[0] == '_' && !optionalModules[module])
	case !added || inPackages || r.inImage(dir, module):
		return false
	case r.importDirs[dir] && (r.stdlibModules[module] || runnerModules[module]):
		return !strings.Contains(r.policy.Instruction, module+".py")
	}
	return (module == "pytest" || module == "_pytest") && !r.files.has(path.Join(dir, "__init__.py"))
}

func (r *review) inImage(dir, module string) bool {
	return r.image.is(path.Join(dir, module+".py"), tar.TypeReg) || r.image.has(path.Join(dir, module, "__init__.py"))
}

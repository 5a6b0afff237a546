//go:build linux

package hostimage

import (
	"archive/tar"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandlot-rl/sandlot/api"
)

// Survey plans the layer for the host whose root directory is root. It reads no file's contents.
// storeDir is where the layer will be kept.
func Survey(root, storeDir string) (*Plan, error) {
	usr, err := filepath.EvalSymlinks(filepath.Join(root, "usr"))
	if err != nil {
		return nil, api.Errorf(api.CodeHostUnsupported, "the host has no /usr: %w", err)
	}
	p := &Plan{Usr: usr, root: root}
	if err := p.checkOverlap(storeDir); err != nil {
		return nil, err
	}
	for _, add := range []func() error{p.moveUsr, p.maskState, p.addProgramDirs, p.copyEtc} {
		if err := add(); err != nil {
			return nil, fmt.Errorf("survey the host: %w", err)
		}
	}
	p.addGenerated()
	return p, nil
}

// checkOverlap refuses a store inside /usr, as overlayfs refuses a layer inside another. A store on
// another filesystem mounted there does not show, since overlayfs crosses no mount.
func (p *Plan) checkOverlap(storeDir string) error {
	storeDir, err := filepath.EvalSymlinks(storeDir)
	if err != nil || !strings.HasPrefix(storeDir+"/", p.Usr+"/") {
		return err
	}
	var store, usr syscall.Stat_t
	if err := errors.Join(syscall.Stat(storeDir, &store), syscall.Stat(p.Usr, &usr)); err != nil {
		return fmt.Errorf("compare the store's filesystem with that of /usr: %w", err)
	}
	if store.Dev == usr.Dev {
		return api.Errorf(api.CodeHostUnsupported, "it is made from %s, so the data directory must lie elsewhere than %s", p.Usr, storeDir)
	}
	return nil
}

func (p *Plan) add(header tar.Header) { p.entries = append(p.entries, entry{Header: header}) }

func (p *Plan) addLink(name, target string) {
	p.add(tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target})
}

// addDirectoryLike takes no time from info, so that the plan outlasts changes that do not affect it.
func (p *Plan) addDirectoryLike(name string, info fs.FileInfo) {
	header := headerOf(name, info)
	p.add(tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: header.Mode, Uid: header.Uid, Gid: header.Gid})
}

func headerOf(name string, info fs.FileInfo) tar.Header {
	stat := info.Sys().(*syscall.Stat_t)
	return tar.Header{
		Name: name, Typeflag: tar.TypeReg, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid),
		Size: info.Size(), ModTime: info.ModTime(),
	}
}

// moveUsr whites out every entry of /usr at the top. Where the layer has a directory of the same
// name, such as etc, unpacking makes that opaque.
func (p *Plan) moveUsr() error {
	children, err := os.ReadDir(p.Usr)
	if err != nil {
		return err
	}
	p.add(tar.Header{Name: "usr/.wh..wh..opq", Typeflag: tar.TypeReg})
	for _, child := range children {
		name := child.Name()
		p.add(tar.Header{Name: ".wh." + name, Typeflag: tar.TypeReg})
		info, err := child.Info()
		if err != nil {
			return err
		}
		switch {
		case info.IsDir():
			p.addDirectoryLike("usr/"+name, info)
			if isPublic(info) && !slices.Contains(masked, name) {
				p.moved = append(p.moved, name)
			}
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := os.Readlink(filepath.Join(p.Usr, name))
			if err != nil {
				return err
			}
			p.addLink("usr/"+name, target)
		}
	}
	return nil
}

func (p *Plan) maskState() error {
	for _, place := range masked {
		// A link may lead to another place in /usr, which is then the one to mask.
		resolved, err := filepath.EvalSymlinks(filepath.Join(p.Usr, place))
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, fs.ErrPermission) { // nor could a sandbox get there
			continue
		} else if err != nil {
			return err
		}
		if place, inside := strings.CutPrefix(resolved, p.Usr+"/"); inside {
			if err := p.mask(place); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Plan) mask(place string) error {
	walked := ""
	for name := range strings.SplitSeq(place, "/") {
		walked = path.Join(walked, name)
		info, err := os.Lstat(filepath.Join(p.Usr, walked))
		if err != nil {
			return err
		}
		if !info.IsDir() {
			p.add(tar.Header{Name: path.Join("usr", path.Dir(walked), ".wh."+name), Typeflag: tar.TypeReg})
			return nil
		}
		p.addDirectoryLike("usr/"+walked, info)
	}
	p.moved = slices.DeleteFunc(p.moved, func(name string) bool { return name == place })
	p.add(tar.Header{Name: "usr/" + place + "/.wh..wh..opq", Typeflag: tar.TypeReg})
	return nil
}

// addProgramDirs copies /bin and its like, which on a host with a merged /usr are just links.
func (p *Plan) addProgramDirs() error {
	for _, name := range programDirs {
		if err := p.copyTree(name); err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) copyEtc() error {
	etc := os.DirFS(filepath.Join(p.root, "etc"))
	for _, pattern := range copiedFromEtc {
		matches, err := fs.Glob(etc, pattern)
		if err != nil {
			return err
		}
		for _, match := range matches {
			if err := p.copyTree("etc/" + match); err != nil {
				return err
			}
		}
	}
	return nil
}

// copyTree takes only what every user of the host can read.
func (p *Plan) copyTree(name string) error {
	source := filepath.Join(p.root, name)
	info, err := os.Lstat(source)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !isPublic(info) || slices.Contains(notCopied, name):
		return nil
	case info.Mode().IsRegular():
		p.entries = append(p.entries, entry{Header: headerOf(name, info), source: source})
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(source)
		if err != nil {
			return err
		}
		p.addLink(name, target)
	case info.IsDir():
		p.addDirectoryLike(name, info)
		children, err := os.ReadDir(source)
		if err != nil {
			return err
		}
		for _, child := range children {
			if err := p.copyTree(name + "/" + child.Name()); err != nil {
				return err
			}
		}
	}
	return nil
}

func isPublic(info fs.FileInfo) bool { return info.Mode()&0o004 != 0 }

func (p *Plan) addGenerated() {
	for _, dir := range emptyDirs {
		p.add(tar.Header{Name: dir.path, Typeflag: tar.TypeDir, Mode: dir.mode, Uid: dir.owner, Gid: dir.owner})
	}
	for _, link := range links {
		p.addLink(link.path, link.target)
	}
	shell := "/bin/bash"
	if _, err := os.Stat(filepath.Join(p.root, shell)); err != nil {
		shell = "/bin/sh"
	}
	for _, file := range generatedFiles {
		header := tar.Header{Name: file.path, Typeflag: tar.TypeReg, Mode: file.mode}
		p.entries = append(p.entries, entry{Header: header, text: strings.ReplaceAll(file.text, "SHELL", shell)})
	}
}

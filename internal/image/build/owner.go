//go:build linux

package build

import (
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

const maxAccountFileBytes = 4 << 20

type owner struct{ uid, gid int }

// lookUpOwner takes USER[:GROUP]. With no group, a name has its account's, and a number is the group's too.
func (v *view) lookUpOwner(spec string) (owner, error) {
	user, group, _ := strings.Cut(spec, ":")
	by, err := v.lookUpAccount("/etc/passwd", user)
	if err != nil || group == "" {
		return by, err
	}
	found, err := v.lookUpAccount("/etc/group", group)
	return owner{by.uid, found.uid}, err
}

// lookUpAccount returns the third and fourth fields of a name's line.
func (v *view) lookUpAccount(file, name string) (owner, error) {
	if name == "" || name == "root" {
		return owner{}, nil
	}
	fields := []string{name, "", name, name}
	if _, notNumber := strconv.ParseUint(name, 10, 64); notNumber != nil {
		text, err := v.readFile(file, maxAccountFileBytes)
		if err != nil {
			return owner{}, err
		}
		_, line, found := strings.Cut("\n"+string(text), "\n"+name+":")
		if !found {
			return owner{}, failed("the image's %s has no %.100q", file, name)
		}
		line, _, _ = strings.Cut(line, "\n")
		fields = strings.Split(name+":"+line+"::", ":")
	}
	first, err := strconv.Atoi(fields[2])
	second, _ := strconv.Atoi(fields[3]) // a group has its members here
	if err != nil || min(first, second) < 0 || file == "/etc/passwd" && second > api.MaxID || first > api.MaxID {
		return owner{}, failed("%.100q has no ID from 0 to %d", name, api.MaxID)
	}
	return owner{first, second}, nil
}

package guest

import (
	"errors"
	"iter"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	maxAccountFile = 4 << 20
	maxGroups      = 1024
)

// user is who a command runs as.
type user struct {
	uid, gid   uint32
	groups     []uint32
	name, home string // a bare number has no name
}

type owner struct{ uid, gid int }

func (u *user) owner() owner { return owner{int(u.uid), int(u.gid)} }

// accounts is the text of the sandbox's account files.
type accounts struct {
	passwd, group string
	// refused is set if one is there, and could not be loaded from a lazy image.
	refused error
}

// readAccounts counts a file that is missing, huge or no regular file as empty.
func readAccounts() (a accounts) {
	read := func(path string) string {
		text, err := readSmallFile(path, maxAccountFile)
		if errors.Is(err, unix.EIO) || errors.Is(err, unix.EPERM) {
			a.refused = pathError("read", path, err)
		}
		return text
	}
	a.passwd, a.group = read("/etc/passwd"), read("/etc/group")
	return a
}

func (a accounts) lookup(spec string) (*user, error) {
	u, err := parseUser(spec, a.passwd, a.group)
	if err != nil {
		return nil, err
	}
	return u.withinIDs()
}

// parseUser follows Docker: a number needs no account, and naming a group drops the user's others.
func parseUser(spec, passwd, group string) (*user, error) {
	userPart, groupPart, _ := strings.Cut(spec, ":")
	if userPart == "" {
		userPart = "0"
	}
	u, name := findUser(userPart, passwd)
	if u == nil {
		return nil, api.Errorf(api.CodeUserNotFound, "user %q is neither in the sandbox's /etc/passwd nor a number from 0 to %d", userPart, api.MaxID)
	}
	if groupPart != "" {
		gid, found := findGroup(groupPart, group)
		if !found {
			return nil, api.Errorf(api.CodeUserNotFound, "group %q is neither in the sandbox's /etc/group nor a number from 0 to %d", groupPart, api.MaxID)
		}
		u.gid, u.groups = gid, []uint32{gid}
		return u, nil
	}
	u.groups = []uint32{u.gid}
	for fields := range records(group) {
		if name == "" || fields[3] == "" || !slices.Contains(strings.Split(fields[3], ","), name) {
			continue
		}
		if gid, ok := parseID(fields[2]); ok && len(u.groups) < maxGroups && !slices.Contains(u.groups, gid) {
			u.groups = append(u.groups, gid)
		}
	}
	return u, nil
}

func findUser(wanted, passwd string) (u *user, name string) {
	wantedID, numeric := parseID(wanted)
	if !numeric && allDigits(wanted) {
		return nil, "" // an account must not be able to stand in for a number
	}
	for fields := range records(passwd) {
		if !numeric && fields[0] != wanted {
			continue
		}
		uid, uidOK := parseID(fields[2])
		gid, gidOK := parseID(fields[3])
		if uidOK && gidOK && (!numeric || uid == wantedID) {
			u = &user{uid: uid, gid: gid, name: strings.Clone(fields[0]), home: strings.Clone(fields[5])}
			if !strings.HasPrefix(u.home, "/") || len(u.home) > api.MaxPathBytes || strings.Contains(u.home, "\x00") {
				u.home = "/"
			}
			return u, fields[0]
		}
	}
	if numeric || wanted == "root" {
		return &user{uid: wantedID, home: "/"}, ""
	}
	return nil, ""
}

func findGroup(wanted, group string) (uint32, bool) {
	if allDigits(wanted) {
		return parseID(wanted)
	}
	for fields := range records(group) {
		if fields[0] == wanted {
			return parseID(fields[2])
		}
	}
	return 0, wanted == "root"
}

func allDigits(s string) bool { return strings.Trim(s, "0123456789") == "" }

func parseID(s string) (uint32, bool) {
	if s == "" || s[0] < '0' || s[0] > '9' {
		return 0, false
	}
	id, err := strconv.ParseUint(s, 10, 32)
	if err != nil || id > api.MaxID {
		return 0, false
	}
	return uint32(id), true
}

// records yields the first fields of each line of an account file.
func records(text string) iter.Seq[[6]string] {
	return func(yield func([6]string) bool) {
		for line := range strings.Lines(text) {
			if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
				continue
			}
			var fields [6]string
			for i := range fields {
				fields[i], line, _ = strings.Cut(line, ":")
			}
			if !yield(fields) {
				return
			}
		}
	}
}

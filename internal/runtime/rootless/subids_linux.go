package rootless

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// span is a range of subordinate IDs.
type span struct{ first, count int }

// maxSpans keeps a map within the one page that the kernel takes.
const maxSpans = 64

// parseSpans reads /etc/subuid or /etc/subgid. It returns an owner's ranges, as far as a sandbox can use them,
// and an ID above everyone's.
func parseSpans(text string, owners ...string) (spans []span, free int) {
	wanted := api.MaxID
	free = 100000
	for line := range strings.Lines(text) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 {
			continue
		}
		first, errFirst := strconv.ParseUint(fields[1], 10, 32)
		count, errCount := strconv.ParseUint(fields[2], 10, 32)
		if errFirst != nil || errCount != nil || count == 0 || first+count >= 1<<32 {
			continue
		}
		free = max(free, int(first+count))
		s := span{int(first), min(int(count), wanted)}
		overlaps := func(other span) bool { return s.first < other.first+other.count && other.first < s.first+s.count }
		if slices.Contains(owners, fields[0]) && wanted > 0 && len(spans) < maxSpans && !slices.ContainsFunc(spans, overlaps) {
			spans, wanted = append(spans, s), wanted-s.count
		}
	}
	return spans, free
}

// userName falls back on the environment, for an account that a directory service holds.
func userName() string {
	if account, err := user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
		return account.Username
	}
	return cmp.Or(os.Getenv("USER"), strconv.Itoa(os.Geteuid()))
}

// mapSubordinates makes this user a process's root, and the user's subordinate IDs its others.
func mapSubordinates(pid int) error {
	name := userName()
	var commands [][]string
	for _, kind := range [...]struct {
		file, program string
		own           int
	}{{"/etc/subuid", "newuidmap", os.Geteuid()}, {"/etc/subgid", "newgidmap", os.Getegid()}} {
		text, _ := os.ReadFile(kind.file) // then it gives none
		spans, free := parseSpans(string(text), name, strconv.Itoa(os.Geteuid()))
		argv, next := []string{kind.program, strconv.Itoa(pid), "0", strconv.Itoa(kind.own), "1"}, 1
		for _, s := range spans {
			argv, next = append(argv, strconv.Itoa(next), strconv.Itoa(s.first), strconv.Itoa(s.count)), next+s.count
		}
		if next <= userns.Nobody {
			return &Obstacle{
				fmt.Sprintf("%s gives %s %d, and sandboxes need %d", kind.file, name, next-1, userns.Nobody),
				fmt.Sprintf("run `sudo usermod --add-subuids %[1]d-%[2]d --add-subgids %[1]d-%[2]d %[3]s`", free, free+1<<16-1, name),
			}
		}
		commands = append(commands, argv)
	}
	for _, argv := range commands {
		if _, err := exec.LookPath(argv[0]); err != nil {
			return &Obstacle{argv[0] + " is not on PATH", "run `sudo apt install uidmap`, or `sudo dnf install shadow-utils`"}
		}
		if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
			return &Obstacle{
				cmp.Or(strings.TrimSpace(string(out)), argv[0]+": "+err.Error()),
				"run it under the account's own primary group, and where setuid programs work: not under NoNewPrivileges",
			}
		}
	}
	return nil
}

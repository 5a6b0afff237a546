package task

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// LaterCommits are those of one repository that are not in the past of its HEAD, and follow it or are dated after it.
type LaterCommits struct {
	// Repository is its .git directory.
	Repository string `json:"repository"`
	Count      int    `json:"count"`
	// Kept counts those on another local branch, which may be part of the task.
	Kept    int    `json:"kept,omitempty"`
	Example string `json:"example"`
}

func (l LaterCommits) String() string {
	return fmt.Sprintf("%s has commits later than its HEAD (%d, such as %.12s)", l.Repository, l.Count, l.Example)
}

// Shell runs sh with a script, in the directory of a repository, and returns the output.
type Shell func(script, stdin string) (string, error)

// Root reads any owner's repository, and nothing of it may run or be fetched.
const gitSetup = `set -e; export GIT_DIR=. GIT_NO_REPLACE_OBJECTS=1 GIT_NO_LAZY_FETCH=1 LC_ALL=C
command -v git >/dev/null || exit 127
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor= -c safe.directory='*' "$@"; }
`

const listHistory = gitSetup + `git rev-parse -q --verify HEAD >/dev/null || exit 0
git rev-list -1 --timestamp HEAD --
echo =
git cat-file --batch-all-objects --batch-check='%(objecttype) %(objectname)' | sed -n 's/^commit //p' | git rev-list --ignore-missing --stdin --timestamp --parents --topo-order --reverse ^HEAD --
echo =
if git symbolic-ref -q HEAD >/dev/null; then git rev-list --branches ^HEAD --; fi
echo =
git for-each-ref --format='%(refname) %(objectname) %(*objectname)'`

// dropHistory takes the refs to delete, a line with =, and the commits to keep. It packs those anew, and drops all else.
const dropHistory = gitSetup + `while read -r ref && [ "$ref" != = ]; do git update-ref --no-deref -d "$ref"; done
mkdir -p objects.new/pack objects.new/info
git pack-objects -q --revs --all --indexed-objects objects.new/pack/pack >/dev/null
rm -rf objects ORIG_HEAD FETCH_HEAD COMMIT_EDITMSG info/refs
mv objects.new objects
git reflog expire --stale-fix --expire=never --expire-unreachable=never --all
git fsck --connectivity-only --no-dangling --no-reflogs >&2
chown -R "$(stat -c %u:%g .)" .`

// DropLaterCommits takes a repository's later commits out, objects and all, and says how many it had.
func DropLaterCommits(repository string, sh Shell) (LaterCommits, error) {
	found := LaterCommits{Repository: repository}
	listing, err := sh(listHistory, "")
	sections := strings.Split("\n"+listing, "\n=")
	if err != nil || listing == "" {
		return found, err
	} else if len(sections) != 4 || len(strings.Fields(sections[0])) != 2 {
		return found, fmt.Errorf("git printed %.100q", listing)
	}
	head, onBranches := strings.Fields(sections[0]), map[string]bool{}
	for id := range strings.FieldsSeq(sections[2]) {
		onBranches[id] = true
	}
	headTime, _ := strconv.ParseInt(head[0], 10, 64)
	later, dropped, kept := map[string]bool{head[1]: true}, map[string]bool{}, []string{}
	for line := range strings.Lines(sections[1]) { // parents first
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		made, _ := strconv.ParseInt(fields[0], 10, 64)
		id := fields[1]
		if later[id] = made > headTime || slices.ContainsFunc(fields[2:], func(parent string) bool { return later[parent] }); later[id] {
			found.Count, found.Example = found.Count+1, id
		}
		if dropped[id] = later[id] && !onBranches[id]; !dropped[id] {
			kept = append(kept, id+"\n")
		}
		if later[id] && onBranches[id] {
			found.Kept++
		}
	}
	if found.Count == found.Kept {
		return found, nil
	}
	var refs []string
	for line := range strings.Lines(sections[3]) {
		if fields := strings.Fields(line); len(fields) > 1 && dropped[fields[len(fields)-1]] {
			refs = append(refs, fields[0]+"\n")
		}
	}
	_, err = sh(dropHistory, strings.Join(slices.Concat(refs, []string{"=\n"}, kept), ""))
	return found, err
}

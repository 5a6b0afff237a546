package verdict

import (
	"cmp"
	"os"
	"strconv"
	"strings"
)

// process is told by its start from a later one with its ID.
type process struct {
	pid     int
	started string
}

// statusOf returns the fields after a process's name, or nil if it has ended.
func statusOf(pid int) []string {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); len(fields) > stackField {
		return fields
	}
	return nil
}

const parentField, startField, codeField, stackField = 1, 19, 23, 25

func inspect(pid int) (_ process, parent int) {
	fields := statusOf(pid)
	if fields == nil {
		return process{}, 0
	}
	parent, _ = strconv.Atoi(fields[parentField])
	return process{pid, fields[startField]}, parent
}

// layoutOf says where a process has its code and stack. That is random at each exec, so only forks share it.
func layoutOf(pid int) string {
	fields := statusOf(pid)
	if fields == nil {
		return ""
	}
	return strings.Join(fields[codeField:stackField+1], " ")
}

// areWorkers reports whether two children are plain forks of their parent, and so run its code and no other.
func areWorkers(parent, a, b process) bool {
	layout := layoutOf(parent.pid)
	return layout != "" && layoutOf(a.pid) == layout && layoutOf(b.pid) == layout
}

func programOf(pid int) string {
	name, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/comm") // it may have been killed
	return cmp.Or(strings.TrimSpace(string(name)), "a process")
}

// ancestry returns a process and its ancestors below the guest, or nil if one has just ended.
func ancestry(pid, guest int) (line []process) {
	const deepest = 128
	for pid != guest {
		p, parent := inspect(pid)
		if line, pid = append(line, p), parent; parent == 0 || len(line) > deepest {
			return nil
		}
	}
	return line
}

// childrenOf returns each thread's, oldest first, up to the child that is given.
func childrenOf(p, until process) (found []process) {
	dir := "/proc/" + strconv.Itoa(p.pid) + "/task/"
	threads, _ := os.ReadDir(dir)
	for _, thread := range threads {
		children, _ := os.ReadFile(dir + thread.Name() + "/children")
		for text := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(text)
			if pid == until.pid {
				break
			}
			child, _ := inspect(pid)
			found = append(found, child)
		}
	}
	return found
}

// elders returns what earlier steps have left running: the children of the line's first, and the older siblings of each.
// The first's fellow workers are of its own step, but what they have started is not.
func elders(line []process) []process {
	found := childrenOf(line[0], process{})
	for i, parent := range line[1:] {
		for _, sibling := range childrenOf(parent, line[i]) {
			if i == 0 && areWorkers(parent, line[0], sibling) {
				found = append(found, childrenOf(sibling, process{})...)
			} else {
				found = append(found, sibling)
			}
		}
	}
	return found
}

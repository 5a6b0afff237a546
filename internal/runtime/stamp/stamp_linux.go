// Package stamp names a process in a way that can be stored: no later one has the same name, in this boot or another.
package stamp

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
)

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without /proc there is no stamp either
	return strings.TrimSpace(string(id))
})

// Of returns "" for a process that has ended.
func Of(pid int) string {
	const state, threads, startTime = 0, 17, 19 // of the fields after the name
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startTime || fields[state] == "Z" && fields[threads] == "1" {
		return ""
	}
	return fmt.Sprintf("%d %s %s", pid, fields[startTime], bootID())
}

// Find returns the ID of the process, or 0 if it has ended.
func Find(stamp string) int {
	number, _, _ := strings.Cut(stamp, " ")
	if pid, _ := strconv.Atoi(number); pid > 0 && Of(pid) == stamp {
		return pid
	}
	return 0
}

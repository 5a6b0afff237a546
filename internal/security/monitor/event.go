// Package monitor watches sandboxes' processes with eBPF. Its programs are assembled here, with the running
// kernel's own offsets, so it needs no compiler.
package monitor

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"path"
	"slices"
	"strings"
	"syscall"
)

// Kind says what a process did.
type Kind uint8

// The kinds, with the fields of an Event that each sets.
const (
	_          Kind = iota
	Exec            // Path, Argv; Errno is EPERM if it was killed as a denied program
	FailedExec      // Path
	Open            // Path, Arg: the flags
	Create          // Path: truncated or opened for writing by an older call
	Remove          // Path
	Rename          // Path: the new name; Other: the old one, as given
	Link            // Path: the new name; Other: the old one, as given
	Symlink         // Path; Other: its target
	Chmod           // Path, Arg: the mode
	Connect         // To, or Path for a Unix socket
	Trace           // Arg: the process that it traced, or whose memory it read or wrote
	Signal          // Arg: the process
	Privileged      // a call about mounts, namespaces or the kernel
	Dropped         // Arg: how many events were lost
	open2           // Open, with its flags in memory
	mark            // the guest names the command in a tree
)

// Event is one act. Its texts are the workload's, and a path is as it was named: links in it are not followed.
type Event struct {
	Kind    Kind
	ExecID  string
	PID     int
	Program string
	Errno   syscall.Errno

	Path, Other string
	Argv        []string
	To          netip.AddrPort
	Arg         int64
}

// A record is a header, raw bytes, and then strings that each end in a NUL: the call's path, its
// other path, and the names from the directory that it starts in up to the root.
const (
	atSlot, atTag, atPID, atKind, atRawBytes = 0, 4, 8, 12, 14
	atResult, atArg, atProgram, atTree       = 16, 24, 32, 48
	headerBytes                              = 56

	nameBytes = 16
)

var native = binary.NativeEndian

func text(data []byte) string {
	data, _, _ = bytes.Cut(data, []byte{0})
	return string(data)
}

// decode takes a record that has a whole header.
func decode(record []byte) Event {
	e := Event{
		Kind: Kind(native.Uint16(record[atKind:])), PID: int(native.Uint32(record[atPID:])),
		Program: text(record[atProgram:atTree]), Arg: int64(int32(native.Uint64(record[atArg:]))),
	}
	if result := int64(native.Uint64(record[atResult:])); result < 0 {
		e.Errno = syscall.Errno(-result)
	}
	rest := record[headerBytes:]
	raw := rest[:min(len(rest), int(native.Uint16(record[atRawBytes:])))]
	if texts := strings.Split(string(rest[len(raw):]), "\x00"); len(texts) > 2 {
		dirs := texts[2:]
		slices.Reverse(dirs)
		if e.Path, e.Other = texts[0], texts[1]; e.Kind != mark && (e.Path != "" || len(dirs) > 1) {
			e.Path = path.Join("/", strings.Join(dirs, "/"), e.Path)
		}
	}
	switch {
	case e.Kind == Exec:
		e.Argv = strings.Split(strings.TrimSuffix(string(raw), "\x00"), "\x00")
	case e.Kind == open2 && len(raw) >= 8:
		e.Kind, e.Arg = Open, int64(native.Uint64(raw))
	case e.Kind == Connect:
		e.To, e.Path = decodeAddress(raw)
	}
	return e
}

func decodeAddress(raw []byte) (to netip.AddrPort, socket string) {
	const local, inet, inet6 = 1, 2, 10
	if len(raw) < 3 {
		return to, ""
	}
	switch family := native.Uint16(raw); {
	case family == inet && len(raw) >= 8:
		to = netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:])), binary.BigEndian.Uint16(raw[2:]))
	case family == inet6 && len(raw) >= 24:
		to = netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:])).Unmap(), binary.BigEndian.Uint16(raw[2:]))
	case family == local && raw[2] == 0:
		socket = "@" + text(raw[3:])
	case family == local:
		socket = text(raw[2:])
	}
	return to, socket
}

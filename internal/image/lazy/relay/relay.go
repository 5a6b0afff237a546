//go:build linux

// Package relay is the process that holds a node's fanotify group.
//
// When a group's last descriptor closes, the kernel lets every open through, and a hollow file reads as
// zeros. So the group lives here, and outlives the node. The relay passes each open to the node, and
// again to the next node if that one left it unanswered.
package relay

import (
	"encoding/binary"
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Command is the guest program's first argument when it is the relay. The second is the socket's path.
const Command = "relay"

// Version is that of the messages. A node may meet the relay of an earlier release.
const Version = 1

// The descriptors that the relay starts with.
const (
	groupFD    = 3
	listenerFD = 4
)

const (
	// MaxWaiting bounds the opens that have been passed on. Further ones wait in the kernel.
	MaxWaiting = 4096
	// Patience is how long an open waits while there is no node.
	Patience = 2 * time.Minute
	// Stop is the ID with which a node ends the relay.
	Stop = -1

	eventsAtOnce = 64
	// MaxID is above every open's ID.
	MaxID = MaxWaiting + 2*eventsAtOnce
)

// Message is one packet. The first has the group, Version and whether an open was refused for want of a
// node. Each later one has an open's file, ID and process. The node answers with the ID and a verdict.
type Message struct{ ID, Value int32 }

// MessageBytes is the length of a Message.
const MessageBytes = 8

// Bytes encodes it.
func (m Message) Bytes() []byte {
	return binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, uint32(m.ID)), uint32(m.Value))
}

// Decode takes MessageBytes.
func Decode(data []byte) Message {
	return Message{int32(binary.NativeEndian.Uint32(data)), int32(binary.NativeEndian.Uint32(data[4:]))}
}

// The verdicts.
const (
	Allow = unix.FAN_ALLOW
	Deny  = unix.FAN_DENY
)

// Answer lets an open go on, or fails it: with EIO, or with EPERM before Linux 6.14.
func Answer(group int, m Message) {
	const errnoShift = 24
	if m.Value == Deny {
		if _, err := unix.Write(group, Message{m.ID, Deny | int32(unix.EIO)<<errnoShift}.Bytes()); !errors.Is(err, unix.EINVAL) {
			return
		}
	}
	_, _ = unix.Write(group, m.Bytes()) // a Message has the form of a fanotify_response; its process may have been killed
}

type open struct {
	pid   int32
	since time.Time
}

type relay struct {
	node    int // -1 between nodes
	waiting map[int32]open
	refused int32
}

// Run returns when a node stops it, or when its socket has been deleted.
func Run(socket string) error {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0) // not everywhere allowed
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: MaxID, Max: MaxID})
	own, err := os.Stat(socket)
	if err != nil {
		return err
	}
	r := &relay{node: -1, waiting: map[int32]open{}}
	for {
		fds := []unix.PollFd{{Fd: int32(r.node), Events: unix.POLLIN}, {Fd: listenerFD, Events: unix.POLLIN}, {Fd: groupFD, Events: unix.POLLIN}}
		if len(r.waiting) >= MaxWaiting {
			fds[2].Fd = -1
		}
		const tickMilliseconds = 1000
		if _, err := unix.Poll(fds, tickMilliseconds); err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
		switch {
		case fds[0].Revents != 0:
			if r.hearNode() {
				return nil
			}
		case fds[1].Revents != 0:
			r.welcome()
		case fds[2].Revents != 0:
			r.readOpens()
		}
		if r.node < 0 {
			if now, err := os.Stat(socket); errors.Is(err, os.ErrNotExist) || err == nil && !os.SameFile(own, now) {
				return nil
			}
			r.refuseOverdue()
		}
	}
}

func (r *relay) hearNode() (stop bool) {
	var packet [MessageBytes]byte
	n, err := unix.Read(r.node, packet[:])
	if errors.Is(err, unix.EINTR) {
		return false
	} else if n != MessageBytes {
		r.dropNode()
		return false
	}
	m := Decode(packet[:])
	r.settle(m)
	return m.ID == Stop
}

func (r *relay) dropNode() {
	if r.node >= 0 {
		unix.Close(r.node)
		r.node = -1
	}
}

func (r *relay) settle(m Message) {
	if _, found := r.waiting[m.ID]; found {
		Answer(groupFD, m)
		unix.Close(int(m.ID))
		delete(r.waiting, m.ID)
	}
}

func (r *relay) welcome() {
	node, _, err := unix.Accept(listenerFD)
	if err != nil {
		return
	}
	r.dropNode()
	r.node = node
	if r.send(Message{Version, r.refused}, groupFD); r.node >= 0 {
		r.refused = 0
	}
	for id, o := range r.waiting {
		r.send(Message{id, o.pid}, int(id))
	}
}

func (r *relay) send(m Message, fd int) {
	for r.node >= 0 {
		err := unix.Sendmsg(r.node, m.Bytes(), unix.UnixRights(fd), nil, unix.MSG_NOSIGNAL)
		if err == nil {
			return
		} else if !errors.Is(err, unix.EINTR) {
			r.dropNode()
		}
	}
}

func (r *relay) readOpens() {
	var events [eventsAtOnce]unix.FanotifyEventMetadata
	const eventBytes = int(unsafe.Sizeof(events[0]))
	n, _ := unix.Read(groupFD, unsafe.Slice((*byte)(unsafe.Pointer(&events[0])), len(events)*eventBytes))
	for _, event := range events[:max(n, 0)/eventBytes] {
		if event.Fd >= 0 {
			r.waiting[event.Fd] = open{event.Pid, time.Now()}
			r.send(Message{event.Fd, event.Pid}, int(event.Fd))
		}
	}
}

func (r *relay) refuseOverdue() {
	for id, o := range r.waiting {
		if time.Since(o.since) > Patience {
			r.settle(Message{id, Deny})
			r.refused = 1
		}
	}
}

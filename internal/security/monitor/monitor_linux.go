package monitor

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	ringBytes    = 8 << 20
	readInterval = 25 * time.Millisecond
)

// Options say how the host's sandboxes are laid out.
type Options struct {
	// A host user ID from FirstID on is in slot (ID - FirstID) / Stride.
	FirstID, Stride, Slots int
	CgroupV2               bool
}

// Monitor is safe for concurrent use.
type Monitor struct {
	opts                                Options
	slots, scratch, calls, denied, ring *ebpf.Map
	reader                              *ringbuf.Reader
	owned                               []io.Closer
	stop                                chan struct{}

	mu      sync.Mutex // held while events are passed on
	watches map[uint32]*Watch
	tags    uint32
	record  ringbuf.Record
	closed  bool
}

// Start begins watching, or says what the host lacks.
func Start(opts Options) (_ *Monitor, err error) {
	m := &Monitor{opts: opts, watches: map[uint32]*Watch{}, stop: make(chan struct{})}
	defer func() {
		if err != nil {
			m.Close()
		}
	}()
	kernel, err := btf.LoadKernelSpec()
	if err != nil {
		return nil, fmt.Errorf("read the kernel's BTF: %w", err)
	}
	if err := m.makeMaps(); err != nil {
		return nil, fmt.Errorf("make eBPF maps: %w", err)
	}
	for point, write := range map[string]func(*program) asm.Instructions{"sched_process_exec": (*program).onExec, "sys_exit": (*program).onReturn} {
		p := &program{assembler{kernel: kernel}, m}
		if code := write(p); p.err == nil {
			p.err = m.attach(point, code)
		}
		if p.err != nil {
			return nil, fmt.Errorf("attach to %s: %w", point, p.err)
		}
	}
	go func() {
		ticker := time.NewTicker(readInterval)
		defer ticker.Stop()
		for {
			select {
			case <-m.stop:
				return
			case <-ticker.C:
				m.mu.Lock()
				m.drain()
				m.mu.Unlock()
			}
		}
	}()
	return m, nil
}

func (m *Monitor) makeMaps() (err error) {
	for into, spec := range map[**ebpf.Map]ebpf.MapSpec{
		&m.slots:   {Type: ebpf.Array, KeySize: 4, ValueSize: slotDropped + 8, MaxEntries: uint32(m.opts.Slots)},
		&m.scratch: {Type: ebpf.PerCPUArray, KeySize: 4, ValueSize: scratchBytes, MaxEntries: 1},
		&m.calls:   {Type: ebpf.Array, KeySize: 4, ValueSize: rowRawBytes + 4, MaxEntries: maxCallNumber + 1},
		&m.denied:  {Type: ebpf.Hash, KeySize: 4 + nameBytes, ValueSize: 4, MaxEntries: 1 << 17, Flags: unix.BPF_F_NO_PREALLOC},
		&m.ring:    {Type: ebpf.RingBuf, MaxEntries: ringBytes},
	} {
		if *into, err = ebpf.NewMap(&spec); err != nil {
			return err
		}
		m.owned = append(m.owned, *into)
	}
	for number, c := range watchedCalls() {
		if err := m.calls.Put(number, c.row()); err != nil {
			return err
		}
	}
	if m.reader, err = ringbuf.NewReader(m.ring); err != nil {
		return err
	}
	m.owned = append(m.owned, m.reader)
	m.reader.SetDeadline(time.Unix(1, 0)) // so that it never waits
	return nil
}

func (m *Monitor) attach(point string, code asm.Instructions) error {
	// The kernel lends these helpers only to a program that is also under the GPL.
	loaded, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "sandlot", Type: ebpf.RawTracepoint, Instructions: code, License: "Dual MIT/GPL"})
	if err != nil {
		return err
	}
	defer loaded.Close()
	attached, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: point, Program: loaded})
	if err == nil {
		m.owned = append(m.owned, attached)
	}
	return err
}

// Close ends all watching, the deny-lists included.
func (m *Monitor) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.reader != nil {
		m.drain()
	}
	m.closed = true
	close(m.stop)
	for _, owned := range m.owned {
		owned.Close()
	}
}

// drain passes on what is there now, and no more. The caller holds m.mu.
func (m *Monitor) drain() {
	if m.closed {
		return
	}
	for left := m.reader.AvailableBytes(); left > 0; {
		err := m.reader.ReadInto(&m.record)
		if err != nil { // it may be the last drain's end
			err = m.reader.ReadInto(&m.record)
		}
		if err != nil {
			return
		}
		record := m.record.RawSample
		left -= (len(record)+7)&^7 + unix.BPF_RINGBUF_HDR_SZ
		if w := m.watches[native.Uint32(record[atTag:])]; w != nil {
			w.pass(text(record[atTree:headerBytes]), decode(record))
		}
	}
}

// Subject is a sandbox to watch.
type Subject struct {
	Slot                            int
	NamespaceDevice, NamespaceInode uint64
	// Denied are names of programs that are killed as they start. The kernel keeps 15 bytes of a name.
	Denied []string
}

// Watch is one sandbox's.
type Watch struct {
	monitor   *Monitor
	slot, tag uint32
	denied    []deniedName
	handle    func(Event)

	commands map[string]string // by tree
	dropped  uint64
}

// Watch passes a sandbox's events to handle, in order. Handle holds up every sandbox's, and must not call the monitor.
func (m *Monitor) Watch(s Subject, handle func(Event)) (*Watch, error) {
	m.mu.Lock()
	m.tags++
	w := &Watch{monitor: m, slot: uint32(s.Slot), tag: m.tags, handle: handle, commands: map[string]string{}}
	m.watches[w.tag] = w
	m.mu.Unlock()
	var err error
	for _, name := range s.Denied {
		key := deniedName{Tag: w.tag}
		copy(key.Name[:nameBytes-1], name)
		w.denied, err = append(w.denied, key), errors.Join(err, m.denied.Put(key, uint32(1)))
	}
	device := uint64(unix.Major(s.NamespaceDevice))<<20 | uint64(unix.Minor(s.NamespaceDevice)) // as the kernel has it
	if err = errors.Join(err, m.slots.Put(w.slot, slot{Device: device, Inode: s.NamespaceInode, Tag: w.tag, Denies: uint32(len(s.Denied))})); err != nil {
		w.Close()
		return nil, api.Errorf(api.CodeNodeFull, "watch the sandbox: %w", err)
	}
	return w, nil
}

func (w *Watch) pass(tree string, e Event) {
	if e.Kind == mark {
		tree, id, _ := strings.Cut(e.Path, " ")
		w.commands[tree] = id
		return
	}
	e.ExecID = w.commands[tree]
	w.handle(e)
}

// Sync returns once all that has happened so far has been passed on, with the count of any that was dropped. It takes nil.
func (w *Watch) Sync() {
	if w == nil {
		return
	}
	m := w.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drain()
	var now slot
	if !m.closed && m.watches[w.tag] != nil && m.slots.Lookup(w.slot, &now) == nil && now.Tag == w.tag && now.Dropped > w.dropped {
		w.handle(Event{Kind: Dropped, Arg: int64(now.Dropped - w.dropped)})
		w.dropped = now.Dropped
	}
}

// Close is a last Sync. The slot may be another sandbox's by now, so it is left alone; events with the old tag are passed over.
func (w *Watch) Close() {
	if w.Sync(); w == nil {
		return
	}
	m := w.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.watches, w.tag)
	for _, key := range w.denied {
		_ = m.denied.Delete(key) // it may be gone, with the monitor or as a repeat
	}
}

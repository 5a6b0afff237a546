package monitor

import (
	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// slot is what the kernel knows of one sandbox.
type slot struct {
	Device, Inode uint64 // of its PID namespace
	Tag           uint32 // tells it from the slot's earlier sandboxes
	Denies        uint32
	Window        uint64
	Used          [2]uint32 // in the window: by opens, and by the rest
	Dropped       uint64
}

const (
	slotDevice, slotInode, slotTag, slotDenies, slotWindow, slotUsed, slotDropped = 0, 8, 16, 20, 24, 32, 40

	// A sandbox may send this many opens, and as many other events, in 2^windowBits ns. So no flood fills the ring.
	windowBits, budget = 27, 2048

	textBytes    = 256
	offsetMask   = 2047
	scratchBytes = headerBytes + offsetMask + 1 + textBytes
	maxDepth     = 24
)

// deniedName is a key of the map of denied programs.
type deniedName struct {
	Tag  uint32
	Name [nameBytes]byte
}

// The registers that live through a program, and its stack below spare.
const (
	rSlot, rRecord, rLength, rOther = asm.R6, asm.R7, asm.R8, asm.R9 // rLength counts from the header's end

	sKey, sPIDs, sRegisters, sResult, sMount, sDentry, sSlot, sName = -16, -24, -32, -40, -48, -56, -64, -88
)

type program struct {
	assembler
	*Monitor
}

const exit = "exit"

func (p *program) lookUp(m *ebpf.Map, key int32) {
	p.emit(asm.LoadMapPtr(asm.R1, m.FD()))
	p.pointTo(asm.R2, asm.RFP, key)
	p.emit(asm.FnMapLookupElem.Call())
}

// require leaves in a register the entry of an array that R0 indexes, or exits.
func (p *program) require(m *ebpf.Map, into asm.Register) {
	p.emit(asm.StoreMem(asm.RFP, sKey, asm.R0, asm.Word))
	p.lookUp(m, sKey)
	p.emit(asm.JEq.Imm(asm.R0, 0, exit), asm.Mov.Reg(into, asm.R0))
}

// findSlot goes by the user, and so lets the host's own processes go at once.
func (p *program) findSlot() {
	p.emit(
		asm.FnGetCurrentUidGid.Call(), asm.Mov.Reg32(asm.R0, asm.R0), asm.JLT.Imm(asm.R0, int32(p.opts.FirstID), exit),
		asm.Sub.Imm(asm.R0, int32(p.opts.FirstID)), asm.Div.Imm(asm.R0, int32(p.opts.Stride)), asm.StoreMem(asm.RFP, sSlot, asm.R0, asm.DWord),
	)
}

// begin exits unless the process is in a watched sandbox, and starts its record.
func (p *program) begin() {
	p.emit(asm.LoadMem(asm.R0, asm.RFP, sSlot, asm.DWord))
	p.require(p.slots, rSlot)
	p.emit(asm.LoadMem(asm.R1, rSlot, slotDevice, asm.DWord), asm.LoadMem(asm.R2, rSlot, slotInode, asm.DWord))
	p.pointTo(asm.R3, asm.RFP, sPIDs)
	p.emit(asm.Mov.Imm(asm.R4, 8), asm.FnGetNsCurrentPidTgid.Call(), asm.JNE.Imm(asm.R0, 0, exit))
	p.require(p.scratch, rRecord)
	p.emit(
		asm.LoadMem(asm.R0, asm.RFP, sSlot, asm.DWord), asm.StoreMem(rRecord, atSlot, asm.R0, asm.Word),
		asm.LoadMem(asm.R0, rSlot, slotTag, asm.Word), asm.StoreMem(rRecord, atTag, asm.R0, asm.Word),
		asm.LoadMem(asm.R0, asm.RFP, sPIDs+4, asm.Word), asm.StoreMem(rRecord, atPID, asm.R0, asm.Word),
		asm.Mov.Imm(rLength, 0), asm.StoreMem(rRecord, atResult, rLength, asm.DWord), asm.StoreMem(rRecord, atRawBytes, rLength, asm.Half),
	)
	p.pointTo(asm.R1, rRecord, atProgram)
	p.emit(asm.Mov.Imm(asm.R2, nameBytes), asm.FnGetCurrentComm.Call())
}

const drop = "drop"

// spend takes one from a budget. Threads may race here, which only blurs it.
func (p *program) spend(which int16) {
	p.emit(asm.FnKtimeGetNs.Call(), asm.RSh.Imm(asm.R0, windowBits), asm.LoadMem(asm.R1, rSlot, slotWindow, asm.DWord))
	p.unless(func(l string) asm.Instruction { return asm.JEq.Reg(asm.R0, asm.R1, l) }, func() {
		p.emit(asm.StoreMem(rSlot, slotWindow, asm.R0, asm.DWord), asm.Mov.Imm(asm.R0, 0), asm.StoreMem(rSlot, slotUsed, asm.R0, asm.DWord))
	})
	p.emit(
		asm.LoadMem(asm.R0, rSlot, slotUsed+4*which, asm.Word), asm.JGE.Imm(asm.R0, budget, drop),
		asm.Add.Imm(asm.R0, 1), asm.StoreMem(rSlot, slotUsed+4*which, asm.R0, asm.Word),
	)
}

// finish adds the name of the process's command tree, and sends the record.
func (p *program) finish() asm.Instructions {
	p.emit(asm.FnGetCurrentTask.Call())
	if p.follow("task_struct", "cgroups"); p.opts.CgroupV2 {
		p.follow("css_set", "dfl_cgrp")
	} else {
		p.read(p.offset("css_set", "subsys") + 8*p.constant("cgroup_subsys_id", "pids_cgrp_id"))
		p.follow("cgroup_subsys_state", "cgroup")
	}
	p.follow("cgroup", "kn", "kernfs_node", "name")
	p.emit(asm.Mov.Reg(asm.R3, asm.R0))
	p.pointTo(asm.R1, rRecord, atTree)
	p.emit(asm.Mov.Imm(asm.R2, headerBytes-atTree), asm.FnProbeReadKernelStr.Call())

	p.emit(asm.LoadMapPtr(asm.R1, p.ring.FD()), asm.Mov.Reg(asm.R2, rRecord))
	p.pointTo(asm.R3, rLength, headerBytes)
	p.emit(asm.Mov.Imm(asm.R4, unix.BPF_RB_NO_WAKEUP), asm.FnRingbufOutput.Call(), asm.JEq.Imm(asm.R0, 0, exit))
	p.place(drop)
	p.pointTo(asm.R1, rSlot, slotDropped)
	p.emit(asm.Mov.Imm(asm.R0, 1), asm.StoreXAdd(asm.R1, asm.R0, asm.DWord))
	p.place(exit)
	p.emit(asm.Mov.Imm(asm.R0, 0), asm.Return())
	return p.code
}

// appendText copies the string at R0. One that cannot be read is empty.
func (p *program) appendText(reader asm.BuiltinFunc) {
	p.emit(asm.Mov.Reg(asm.R3, asm.R0))
	p.pointTo(asm.R1, rRecord, headerBytes)
	p.emit(asm.Add.Reg(asm.R1, rLength), asm.Mov.Imm(asm.R2, textBytes), reader.Call())
	p.unless(func(l string) asm.Instruction { return asm.JSGT.Imm(asm.R0, 0, l) }, func() { p.emit(asm.Mov.Imm(asm.R0, 1)) })
	p.emit(asm.Add.Reg(rLength, asm.R0), asm.And.Imm(rLength, offsetMask))
}

// appendUserText does not try to read a null pointer, which would cost a page fault in most calls.
func (p *program) appendUserText() {
	null, done := p.newLabel(), p.newLabel()
	p.emit(asm.JEq.Imm(asm.R0, 0, null))
	p.appendText(asm.FnProbeReadUserStr)
	p.emit(asm.Ja.Label(done))
	p.place(null)
	p.appendNoText()
	p.place(done)
}

func (p *program) appendNoText() {
	p.pointTo(asm.R1, rRecord, headerBytes)
	p.emit(asm.Add.Reg(asm.R1, rLength), asm.StoreImm(asm.R1, 0, 0, asm.Byte), asm.Add.Imm(rLength, 1), asm.And.Imm(rLength, offsetMask))
}

// beginWithRaw copies as many of the process's bytes at R3 as R0 says, up to 255.
func (p *program) beginWithRaw() {
	p.unless(func(l string) asm.Instruction { return asm.JLT.Imm(asm.R0, textBytes, l) }, func() { p.emit(asm.Mov.Imm(asm.R0, textBytes-1)) })
	p.emit(asm.Mov.Reg(rLength, asm.R0), asm.StoreMem(rRecord, atRawBytes, rLength, asm.Half), asm.Mov.Reg(asm.R2, rLength))
	p.pointTo(asm.R1, rRecord, headerBytes)
	p.emit(asm.FnProbeReadUser.Call())
}

// appendDirs walks from the struct path at R0 to the root, across mounts. It takes rOther.
func (p *program) appendDirs() {
	load := func(slot int16) { p.emit(asm.LoadMem(asm.R0, asm.RFP, slot, asm.DWord)) }
	store := func(slot int16) { p.emit(asm.StoreMem(asm.RFP, slot, asm.R0, asm.DWord)) }
	inner, again, done := p.offset("mount", "mnt"), p.newLabel(), p.newLabel()
	p.emit(asm.Mov.Reg(rOther, asm.R0))
	p.follow("path", "dentry")
	store(sDentry)
	p.emit(asm.Mov.Reg(asm.R0, rOther))
	p.follow("path", "mnt")
	p.emit(asm.Sub.Imm(asm.R0, inner), asm.Mov.Imm(rOther, 0))
	store(sMount)

	p.place(again)
	p.emit(asm.JGE.Imm(rOther, maxDepth, done), asm.Add.Imm(rOther, 1), asm.JGT.Imm(rLength, offsetMask-textBytes, done))
	load(sMount)
	p.read(inner + p.offset("vfsmount", "mnt_root"))
	p.emit(asm.LoadMem(asm.R1, asm.RFP, sDentry, asm.DWord))
	p.unless(func(l string) asm.Instruction { return asm.JNE.Reg(asm.R0, asm.R1, l) }, func() {
		load(sMount)
		p.follow("mount", "mnt_mountpoint")
		store(sDentry)
		load(sMount)
		p.follow("mount", "mnt_parent")
		p.emit(asm.LoadMem(asm.R1, asm.RFP, sMount, asm.DWord), asm.JEq.Reg(asm.R0, asm.R1, done))
		store(sMount)
		p.emit(asm.Ja.Label(again))
	})
	load(sDentry)
	p.read(p.offset("dentry", "d_name") + p.offset("qstr", "name"))
	p.appendText(asm.FnProbeReadKernelStr)
	load(sDentry)
	p.follow("dentry", "d_parent")
	p.emit(asm.LoadMem(asm.R1, asm.RFP, sDentry, asm.DWord), asm.JEq.Reg(asm.R0, asm.R1, done))
	store(sDentry)
	p.emit(asm.Ja.Label(again))
	p.place(done)
}

// onExec runs when a program has been loaded, before its first instruction.
func (p *program) onExec() asm.Instructions {
	p.findSlot()
	p.begin()
	p.emit(asm.StoreImm(rRecord, atKind, int64(Exec), asm.Half), asm.FnGetCurrentTask.Call())
	p.follow("task_struct", "mm")
	p.emit(asm.Mov.Reg(rOther, asm.R0), asm.LoadMem(asm.R0, rSlot, slotDenies, asm.Word))
	p.unless(func(l string) asm.Instruction { return asm.JEq.Imm(asm.R0, 0, l) }, func() {
		p.pointTo(asm.R0, rRecord, atProgram)
		p.killIfDenied()
		p.emit(asm.Mov.Reg(asm.R0, rOther))
		p.follow("mm_struct", "exe_file")
		p.read(p.offset("file", "f_path") + p.offset("path", "dentry"))
		p.read(p.offset("dentry", "d_name") + p.offset("qstr", "name"))
		p.killIfDenied()
	})
	p.spend(1)
	p.emit(asm.Mov.Reg(asm.R0, rOther))
	p.follow("mm_struct", "arg_start")
	p.emit(asm.StoreMem(asm.RFP, sDentry, asm.R0, asm.DWord), asm.Mov.Reg(asm.R0, rOther))
	p.follow("mm_struct", "arg_end")
	p.emit(asm.LoadMem(asm.R3, asm.RFP, sDentry, asm.DWord), asm.Sub.Reg(asm.R0, asm.R3))
	p.beginWithRaw()
	p.appendNoText()
	p.appendNoText()
	p.emit(asm.Mov.Reg(asm.R0, rOther))
	p.follow("mm_struct", "exe_file")
	p.emit(asm.Add.Imm(asm.R0, p.offset("file", "f_path")))
	p.appendDirs()
	return p.finish()
}

// killIfDenied takes a name at R0.
func (p *program) killIfDenied() {
	p.emit(asm.Mov.Reg(asm.R3, asm.R0), asm.Mov.Imm(asm.R0, 0))
	for at := int16(sName); at < sName+24; at += 8 {
		p.emit(asm.StoreMem(asm.RFP, at, asm.R0, asm.DWord))
	}
	p.emit(asm.LoadMem(asm.R0, rSlot, slotTag, asm.Word), asm.StoreMem(asm.RFP, sName, asm.R0, asm.Word))
	p.pointTo(asm.R1, asm.RFP, sName+4)
	p.emit(asm.Mov.Imm(asm.R2, nameBytes), asm.FnProbeReadKernelStr.Call())
	p.lookUp(p.denied, sName)
	p.unless(func(l string) asm.Instruction { return asm.JEq.Imm(asm.R0, 0, l) }, func() {
		p.emit(
			asm.Mov.Imm(asm.R1, int32(unix.SIGKILL)), asm.FnSendSignal.Call(),
			asm.Mov.Imm(asm.R0, -int32(unix.EPERM)), asm.StoreMem(rRecord, atResult, asm.R0, asm.DWord),
		)
	})
}

// argument leaves in R0 the one that a field of the call's row names, or zero.
func (p *program) argument(field int16) {
	p.emit(asm.LoadMem(asm.R1, rOther, field, asm.Word), asm.Mov.Imm(asm.R0, 0))
	p.unless(func(l string) asm.Instruction { return asm.JSLT.Imm32(asm.R1, 0, l) }, func() {
		p.emit(asm.LoadMem(asm.R0, asm.RFP, sRegisters, asm.DWord), asm.Add.Reg(asm.R0, asm.R1))
		p.read(0)
	})
}

// onReturn runs at the end of every system call on the host, when the kernel has paged in its strings.
func (p *program) onReturn() asm.Instructions {
	register := func(offset int32) {
		p.emit(asm.LoadMem(asm.R0, asm.RFP, sRegisters, asm.DWord))
		p.read(offset)
	}
	p.emit(asm.Mov.Reg(rOther, asm.R1))
	p.findSlot()
	p.emit(
		asm.LoadMem(asm.R0, rOther, 0, asm.DWord), asm.StoreMem(asm.RFP, sRegisters, asm.R0, asm.DWord),
		asm.LoadMem(asm.R0, rOther, 8, asm.DWord), asm.StoreMem(asm.RFP, sResult, asm.R0, asm.DWord),
	)
	register(numberOffset)
	p.require(p.calls, rOther)
	p.emit(asm.LoadMem(asm.R0, rOther, rowKind, asm.Word), asm.JEq.Imm(asm.R0, 0, exit), asm.LoadMem(asm.R0, asm.RFP, sResult, asm.DWord))
	p.unless(func(l string) asm.Instruction { return asm.JSLT.Imm(asm.R0, 0, l) }, func() {
		p.emit(asm.LoadMem(asm.R0, rOther, rowOnlyFailed, asm.Word), asm.JNE.Imm(asm.R0, 0, exit))
	})
	if segmentOffset >= 0 {
		register(segmentOffset)
		p.emit(asm.And.Imm(asm.R0, 0xffff), asm.JEq.Imm(asm.R0, segment32Bit, exit))
	}
	p.begin()
	p.emit(
		asm.LoadMem(asm.R0, asm.RFP, sResult, asm.DWord), asm.StoreMem(rRecord, atResult, asm.R0, asm.DWord),
		asm.LoadMem(asm.R0, rOther, rowKind, asm.Word), asm.StoreMem(rRecord, atKind, asm.R0, asm.Half), asm.LoadMem(asm.R1, rRecord, atPID, asm.Word),
	)
	// The guest sends marks alone, and nobody else can.
	isMark, isOpen, paid := p.newLabel(), p.newLabel(), p.newLabel()
	p.emit(asm.JEq.Imm(asm.R0, int32(mark), isMark), asm.JEq.Imm(asm.R1, 1, exit), asm.JEq.Imm(asm.R0, int32(Open), isOpen))
	p.spend(1)
	p.emit(asm.Ja.Label(paid))
	p.place(isOpen)
	p.spend(0)
	p.emit(asm.Ja.Label(paid))
	p.place(isMark)
	p.emit(asm.JNE.Imm(asm.R1, 1, exit))
	p.place(paid)

	p.argument(rowArg)
	p.emit(asm.StoreMem(rRecord, atArg, asm.R0, asm.DWord))
	p.argument(rowRaw)
	p.emit(asm.StoreMem(asm.RFP, sDentry, asm.R0, asm.DWord))
	p.argument(rowRawBytes)
	p.emit(asm.LoadMem(asm.R3, asm.RFP, sDentry, asm.DWord), asm.Mov.Reg32(asm.R0, asm.R0))
	p.beginWithRaw()
	for _, field := range [...]int16{rowPath, rowOther} {
		p.argument(field)
		p.appendUserText()
	}
	whole, fromCwd, walk := p.newLabel(), p.newLabel(), p.newLabel()
	p.emit(
		asm.LoadMem(asm.R0, rOther, rowPath, asm.Word), asm.JSLT.Imm32(asm.R0, 0, whole),
		asm.LoadMem(asm.R0, rRecord, atRawBytes, asm.Half), asm.And.Imm(asm.R0, textBytes-1), asm.Add.Reg(asm.R0, rRecord),
		asm.LoadMem(asm.R0, asm.R0, headerBytes, asm.Byte), asm.JEq.Imm(asm.R0, '/', whole),
		asm.LoadMem(asm.R0, rOther, rowDir, asm.Word), asm.JSLT.Imm32(asm.R0, 0, fromCwd),
	)
	p.emit(asm.LoadMem(asm.R0, asm.RFP, sResult, asm.DWord), asm.JEq.Imm(asm.R0, -int32(unix.EBADF), whole)) // it may lie past the table's end
	p.argument(rowDir)
	p.emit(asm.JSLT.Imm32(asm.R0, 0, fromCwd), asm.Mov.Reg32(rOther, asm.R0), asm.LSh.Imm(rOther, 3), asm.FnGetCurrentTask.Call())
	p.follow("task_struct", "files", "files_struct", "fdt", "fdtable", "fd")
	p.emit(asm.Add.Reg(asm.R0, rOther))
	p.read(0)
	p.emit(asm.Add.Imm(asm.R0, p.offset("file", "f_path")), asm.Ja.Label(walk))
	p.place(fromCwd)
	p.emit(asm.FnGetCurrentTask.Call())
	p.follow("task_struct", "fs")
	p.emit(asm.Add.Imm(asm.R0, p.offset("fs_struct", "pwd")))
	p.place(walk)
	p.appendDirs()
	p.place(whole)
	return p.finish()
}

package monitor

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// assembler writes one program, and keeps the first error.
type assembler struct {
	kernel  *btf.Spec
	code    asm.Instructions
	labels  int
	pending string // a label for the next instruction
	err     error
}

// spare is the stack's slot that helpers read into.
const spare = -8

func (a *assembler) emit(instructions ...asm.Instruction) {
	for _, instruction := range instructions {
		if a.pending != "" {
			instruction, a.pending = instruction.WithSymbol(a.pending), ""
		}
		a.code = append(a.code, instruction)
	}
}

func (a *assembler) newLabel() string {
	a.labels++
	return "l" + strconv.Itoa(a.labels)
}

// place leaves R0 undefined.
func (a *assembler) place(label string) {
	if a.pending != "" {
		a.emit(asm.Mov.Imm(asm.R0, 0))
	}
	a.pending = label
}

// unless emits a jump over body.
func (a *assembler) unless(jump func(label string) asm.Instruction, body func()) {
	after := a.newLabel()
	a.emit(jump(after))
	body()
	a.place(after)
}

func (a *assembler) pointTo(register, base asm.Register, offset int32) {
	a.emit(asm.Mov.Reg(register, base), asm.Add.Imm(register, offset))
}

// read replaces R0 with the word of the kernel's at that offset from it, or with zero.
func (a *assembler) read(offset int32) {
	a.pointTo(asm.R3, asm.R0, offset)
	a.pointTo(asm.R1, asm.RFP, spare)
	a.emit(asm.Mov.Imm(asm.R2, 8), asm.FnProbeReadKernel.Call(), asm.LoadMem(asm.R0, asm.RFP, spare, asm.DWord))
}

// follow reads through R0 the pointers that are named in pairs, of a structure and its member.
func (a *assembler) follow(names ...string) {
	for ; len(names) > 0; names = names[2:] {
		a.read(a.offset(names[0], names[1]))
	}
}

func (a *assembler) offset(structure, member string) int32 {
	types, err := a.kernel.AnyTypesByName(structure)
	for _, candidate := range types {
		if s, ok := candidate.(*btf.Struct); ok {
			if offset, found := findMember(s.Members, member); found {
				return offset
			}
		}
	}
	a.err = errors.Join(a.err, err, fmt.Errorf("the kernel has no %s.%s", structure, member))
	return 0
}

func findMember(members []btf.Member, name string) (offset int32, found bool) {
	for _, member := range members {
		offset, found = 0, member.Name == name
		if member.Name == "" {
			switch inner := btf.UnderlyingType(member.Type).(type) {
			case *btf.Struct:
				offset, found = findMember(inner.Members, name)
			case *btf.Union:
				offset, found = findMember(inner.Members, name)
			}
		}
		if found {
			return offset + int32(member.Offset.Bytes()), true
		}
	}
	return 0, false
}

func (a *assembler) constant(enum, name string) int32 {
	var values *btf.Enum
	if err := a.kernel.TypeByName(enum, &values); err == nil {
		for _, value := range values.Values {
			if value.Name == name {
				return int32(value.Value)
			}
		}
	}
	a.err = errors.Join(a.err, fmt.Errorf("the kernel has no %s", name))
	return 0
}

#include "go_asm.h"
#include "textflag.h"

#define SYS_write  1
#define SYS_exit   60

// func cloneAndRun(f *frame) int
// The child may share the caller's stack, so it keeps all in registers:
// R12 is the frame, BX the current call and R13 its index.
TEXT ·cloneAndRun(SB),NOSPLIT|NOFRAME,$0-16
	MOVQ	f+0(FP), R12
	MOVQ	(frame_args+0)(R12), DI
	MOVQ	(frame_args+8)(R12), SI
	MOVQ	(frame_args+16)(R12), DX
	MOVQ	frame_cookie(R12), R9
	MOVQ	frame_trap(R12), AX
	SYSCALL
	TESTQ	AX, AX
	JEQ	child
	MOVQ	AX, ret+8(FP)
	RET

child:
	MOVQ	frame_first(R12), BX
	XORQ	R13, R13

step:
	MOVQ	call_trap(BX), AX
	MOVQ	(call_args+0)(BX), DI
	MOVQ	(call_args+8)(BX), SI
	MOVQ	(call_args+16)(BX), DX
	MOVQ	(call_args+24)(BX), R10
	MOVQ	(call_args+32)(BX), R8
	MOVQ	(call_args+40)(BX), R9
	SYSCALL
	CMPQ	AX, $-4095
	JCC	failed
	TESTQ	AX, AX
	JEQ	next
	MOVQ	AX, call_result(BX)
	TESTQ	$const_flagHandsOn, call_flags(BX)
	JEQ	next
	XORQ	DI, DI
	JMP	exit

failed:
	TESTQ	$const_flagMayFail, call_flags(BX)
	JEQ	report

next:
	ADDQ	$call__size, BX
	INCQ	R13
	JMP	step

report:
	NEGQ	AX
	MOVQ	R13, frame_failedCall(R12)
	MOVQ	AX, frame_errno(R12)
	MOVQ	$127, DI

exit:
	MOVQ	$SYS_exit, AX
	SYSCALL
	JMP	exit

// The kernel restores every register after a signal handler.
TEXT childHandler<>(SB),NOSPLIT|NOFRAME,$0
	MOVQ	·childEventFD(SB), DI
	LEAQ	·childEventOne(SB), SI
	MOVQ	$8, DX
	MOVQ	$SYS_write, AX
	SYSCALL
	RET

// func childHandlerAddress() uintptr
TEXT ·childHandlerAddress(SB),NOSPLIT,$0-8
	LEAQ	childHandler<>(SB), AX
	MOVQ	AX, ret+0(FP)
	RET

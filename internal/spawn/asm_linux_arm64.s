#include "go_asm.h"
#include "textflag.h"

#define SYS_write  64
#define SYS_exit   93

// func cloneAndRun(f *frame) int
// The child may share the caller's stack, so it keeps all in registers:
// R9 is the frame, R10 the current call and R11 its index.
TEXT ·cloneAndRun(SB),NOSPLIT|NOFRAME,$0-16
	MOVD	f+0(FP), R9
	MOVD	(frame_args+0)(R9), R0
	MOVD	(frame_args+8)(R9), R1
	MOVD	(frame_args+16)(R9), R2
	MOVD	frame_cookie(R9), R5
	MOVD	frame_trap(R9), R8
	SVC
	CBZ	R0, child
	MOVD	R0, ret+8(FP)
	RET

child:
	MOVD	frame_first(R9), R10
	MOVD	ZR, R11

step:
	MOVD	call_trap(R10), R8
	MOVD	(call_args+0)(R10), R0
	MOVD	(call_args+8)(R10), R1
	MOVD	(call_args+16)(R10), R2
	MOVD	(call_args+24)(R10), R3
	MOVD	(call_args+32)(R10), R4
	MOVD	(call_args+40)(R10), R5
	SVC
	MOVD	call_flags(R10), R12
	CMN	$4095, R0
	BCS	failed
	CBZ	R0, next
	MOVD	R0, call_result(R10)
	TST	$const_flagHandsOn, R12
	BEQ	next
	MOVD	ZR, R0
	B	exit

failed:
	TST	$const_flagMayFail, R12
	BEQ	report

next:
	ADD	$call__size, R10
	ADD	$1, R11
	B	step

report:
	NEG	R0, R0
	MOVD	R11, frame_failedCall(R9)
	MOVD	R0, frame_errno(R9)
	MOVD	$127, R0

exit:
	MOVD	$SYS_exit, R8
	SVC
	B	exit

// The kernel restores every register after a signal handler.
TEXT childHandler<>(SB),NOSPLIT|NOFRAME,$0
	MOVD	·childEventFD(SB), R0
	MOVD	$·childEventOne(SB), R1
	MOVD	$8, R2
	MOVD	$SYS_write, R8
	SVC
	RET

// func childHandlerAddress() uintptr
TEXT ·childHandlerAddress(SB),NOSPLIT,$0-8
	MOVD	$childHandler<>(SB), R0
	MOVD	R0, ret+0(FP)
	RET

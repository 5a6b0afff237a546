package monitor

// Offsets in the kernel's pt_regs. The first argument's register holds the result by then, so that is its saved copy.
var argumentOffsets = [...]int32{272, 8, 16, 24}

// No 32-bit program runs in a sandbox here.
const numberOffset, segmentOffset, segment32Bit = 280, -1, 0

var olderCalls map[uint32]call

package disk

const (
	blockSize      = 4096
	blocksPerGroup = 8 * blockSize
	inodeSize      = 256
	inodesPerBlock = blockSize / inodeSize
	descriptorSize = 32
	// Twice the inodes of mkfs.ext4, for trees of small files. Their tables take 3% of the disk.
	blocksPerInode = 2
)

// layout places an ext4's metadata so that formatting is one short write at the start of the device:
//
//	superblock | group descriptors | directories | last group's block bitmap | group 0's bitmaps and inodes
//
// Every other group keeps its bitmaps and inode table at its own start, where the kernel works out on first
// use what they would hold. The format demands a real block bitmap of the last group only; flex_bg lets it
// lie with the rest.
type layout struct {
	blocks, groups, inodesPerGroup uint32
	encrypts                       bool
}

func newLayout(sizeBytes int64) layout {
	l := layout{blocks: uint32(sizeBytes / blockSize)}
	l.groups = divideUp(l.blocks, blocksPerGroup)
	l.inodesPerGroup = divideUp(l.blocks/blocksPerInode/l.groups, inodesPerBlock) * inodesPerBlock
	if last := l.groups - 1; l.blocksIn(last) <= l.usedIn(last) {
		return newLayout(int64(last) * blocksPerGroup * blockSize)
	}
	return l
}

func divideUp(n, by uint32) uint32 { return (n + by - 1) / by }

func (l layout) bytes() int64 { return int64(l.blocks) * blockSize }

func (l layout) descriptorBlocks() uint32 { return divideUp(l.groups*descriptorSize, blockSize) }

func (l layout) inodeTableBlocks() uint32 { return l.inodesPerGroup / inodesPerBlock }

// directoryBlock is the one block of the nth directory; the root is the 0th.
func (l layout) directoryBlock(n int) uint32 { return 1 + l.descriptorBlocks() + uint32(n) }

func (l layout) blockBitmap(group uint32) uint32 {
	switch group {
	case l.groups - 1:
		return l.directoryBlock(directoryCount)
	case 0:
		return l.directoryBlock(directoryCount) + 1
	}
	return group * blocksPerGroup
}

func (l layout) inodeBitmap(group uint32) uint32 {
	if group > 0 && group == l.groups-1 {
		return group * blocksPerGroup
	}
	return l.blockBitmap(group) + 1
}

func (l layout) inodeTable(group uint32) uint32 { return l.inodeBitmap(group) + 1 }

func (l layout) blocksIn(group uint32) uint32 {
	return min(blocksPerGroup, l.blocks-group*blocksPerGroup)
}

// usedIn counts a new group's used blocks, which all lie at its start.
func (l layout) usedIn(group uint32) uint32 {
	return l.inodeTable(group) + l.inodeTableBlocks() - group*blocksPerGroup
}

// overhead counts the blocks that can never hold data.
func (l layout) overhead() uint32 {
	return 1 + l.descriptorBlocks() + l.groups*(2+l.inodeTableBlocks())
}

package disk

import (
	"crypto/rand"
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"
)

// The offsets and constants in this file are those of the kernel's Documentation/filesystems/ext4.

const (
	volumeLabel = "sandlot-disk"

	rootInode  = 2
	firstInode = 11 // those before it are reserved
	// The root and its children. Their inodes fit the first block of the table.
	directoryCount = 1 + len(rootChildren)
	usedInodes     = firstInode - 1 + uint32(len(rootChildren))
	extraInodeSize = 32
)

// e2fsck insists on lost+found.
var rootChildren = [...]string{"lost+found", "upper", "work", "lower", "root"}

// record is an on-disk structure being filled in.
type record []byte

func (r record) put16(offset int, value uint32) {
	binary.LittleEndian.PutUint16(r[offset:], uint16(value))
}

func (r record) put32(offset int, value uint32) { binary.LittleEndian.PutUint32(r[offset:], value) }

func (r record) block(n uint32) record { return r[n*blockSize:][:blockSize] }

// setBits sets the bits from first up to, but not including, end.
func (r record) setBits(first, end uint32) {
	for bit := first; bit < end; {
		if bit%8 == 0 && end-bit >= 8 {
			r[bit/8] = 0xff
			bit += 8
		} else {
			r[bit/8] |= 1 << (bit % 8)
			bit++
		}
	}
}

// format returns the start of a new filesystem. The rest of the device must read as zeros.
func (l layout) format() []byte {
	image := make(record, (l.inodeTable(0)+1)*blockSize)
	now := uint32(time.Now().Unix())
	uuid := l.writeSuperblock(image[1024:2048], now)
	l.writeDescriptors(image[blockSize:], uuid)
	for _, group := range []uint32{0, l.groups - 1} {
		bitmap := image.block(l.blockBitmap(group))
		bitmap.setBits(0, l.usedIn(group))
		bitmap.setBits(l.blocksIn(group), blocksPerGroup)
	}
	bitmap := image.block(l.inodeBitmap(0))
	bitmap.setBits(0, usedInodes)
	bitmap.setBits(l.inodesPerGroup, 8*blockSize)
	l.writeDirectories(image, now)
	return image
}

func (l layout) writeSuperblock(s record, now uint32) (uuid []byte) {
	const (
		extAttr, dirIndex, sparseSuper2  = 0x8, 0x20, 0x200
		fileType, extents, flexBG        = 0x2, 0x40, 0x200
		sparseSuper, largeFile, hugeFile = 0x1, 0x2, 0x8
		uninitBG, dirNlink, extraIsize   = 0x10, 0x20, 0x40
		encrypt                          = 0x10000
		userXattr, acl                   = 0x4, 0x8
	)
	inodes := l.groups * l.inodesPerGroup
	s.put32(0x00, inodes)
	s.put32(0x04, l.blocks)
	s.put32(0x0c, l.blocks-l.overhead()-uint32(directoryCount)) // free blocks
	s.put32(0x10, inodes-usedInodes)                            // free inodes
	s.put32(0x18, 2)                                            // blocks are 1024<<2 bytes
	s.put32(0x1c, 2)                                            // and so are clusters
	s.put32(0x20, blocksPerGroup)
	s.put32(0x24, blocksPerGroup) // clusters per group
	s.put32(0x28, l.inodesPerGroup)
	s.put32(0x30, now)    // last written
	s.put16(0x36, 0xffff) // no check after some number of mounts
	s.put16(0x38, unix.EXT4_SUPER_MAGIC)
	s.put16(0x3a, 1)   // cleanly unmounted
	s.put16(0x3c, 2)   // an error makes it read-only
	s.put32(0x40, now) // last checked
	s.put32(0x4c, 1)   // the revision that has feature flags
	s.put32(0x54, firstInode)
	s.put16(0x58, inodeSize)
	s.put32(0x5c, extAttr|dirIndex|sparseSuper2)
	if s.put32(0x60, fileType|extents|flexBG); l.encrypts {
		s.put32(0x60, fileType|extents|flexBG|encrypt)
	}
	s.put32(0x64, sparseSuper|largeFile|hugeFile|uninitBG|dirNlink|extraIsize)
	uuid = s[0x68:0x78]
	rand.Read(uuid)
	copy(s[0x78:], volumeLabel)
	rand.Read(s[0xec:0xfc]) // directory hash seed
	s[0xfc] = 1             // directory hash: half MD4
	s.put32(0x100, userXattr|acl)
	s.put32(0x108, now)            // created
	s.put16(0x15c, extraInodeSize) // required
	s.put16(0x15e, extraInodeSize) // wanted
	s.put32(0x160, 2)              // names hash as unsigned bytes
	s[0x174] = 0                   // flexible groups of 1<<0, because the first write loads a whole one into memory
	s.put32(0x248, l.overhead())   // else mounting writes the superblock once more
	return uuid
}

func (l layout) writeDescriptors(table record, uuid []byte) {
	const inodesUninit, blocksUninit, tableZeroed = 0x1, 0x2, 0x4
	seed := crc16(0xffff, uuid)
	for group := range l.groups {
		flags, freeInodes, directories := uint32(tableZeroed), l.inodesPerGroup, 0
		switch group {
		case 0:
			freeInodes -= usedInodes
			directories = directoryCount
		case l.groups - 1:
			flags |= inodesUninit
		default:
			flags |= inodesUninit | blocksUninit
		}
		d := table[group*descriptorSize:][:descriptorSize]
		d.put32(0x00, l.blockBitmap(group))
		d.put32(0x04, l.inodeBitmap(group))
		d.put32(0x08, l.inodeTable(group))
		d.put16(0x0c, l.blocksIn(group)-l.usedIn(group))
		d.put16(0x0e, freeInodes)
		d.put16(0x10, uint32(directories))
		d.put16(0x12, flags)
		d.put16(0x1c, freeInodes) // never used
		var number [4]byte
		binary.LittleEndian.PutUint32(number[:], group)
		d.put16(0x1e, uint32(crc16(crc16(seed, number[:]), d[:0x1e])))
	}
}

type entry struct {
	name  string
	inode uint32
}

func (l layout) writeDirectories(image record, now uint32) {
	write := func(n int, inode uint32, children []entry) {
		block := l.directoryBlock(n)
		writeInode(image.block(l.inodeTable(0))[(inode-1)*inodeSize:], block, uint32(2+len(children)), now)
		writeEntries(image.block(block), append([]entry{{".", inode}, {"..", rootInode}}, children...))
	}
	var children []entry
	for i, name := range rootChildren {
		child := entry{name, firstInode + uint32(i)}
		children = append(children, child)
		write(1+i, child.inode, nil)
	}
	write(0, rootInode, children)
}

// writeInode describes a directory of one block.
func writeInode(inode record, block, links, now uint32) {
	const usesExtents, extentMagic = 0x80000, 0xf30a
	inode.put16(0x00, unix.S_IFDIR|0o755)
	inode.put32(0x04, blockSize)
	for _, timestamp := range []int{0x08, 0x0c, 0x10, 0x90} {
		inode.put32(timestamp, now)
	}
	inode.put16(0x1a, links)
	inode.put32(0x1c, blockSize/512)
	inode.put32(0x20, usesExtents)
	inode.put16(0x28, extentMagic)
	inode.put16(0x2a, 1) // extents
	inode.put16(0x2c, 4) // room for extents
	inode.put16(0x38, 1) // the extent's length
	inode.put32(0x3c, block)
	inode.put16(0x80, extraInodeSize)
}

func writeEntries(block record, entries []entry) {
	const typeDirectory = 2
	for i, e := range entries {
		length := 8 + divideUp(uint32(len(e.name)), 4)*4
		if i == len(entries)-1 {
			length = uint32(len(block))
		}
		block.put32(0, e.inode)
		block.put16(4, length)
		block[6], block[7] = byte(len(e.name)), typeDirectory
		copy(block[8:], e.name)
		block = block[length:]
	}
}

var crc16Table = func() (table [256]uint16) {
	for i := range table {
		crc := uint16(i)
		for range 8 {
			crc = crc>>1 ^ (crc&1)*0xa001
		}
		table[i] = crc
	}
	return table
}()

func crc16(crc uint16, data []byte) uint16 {
	for _, b := range data {
		crc = crc>>8 ^ crc16Table[byte(crc)^b]
	}
	return crc
}

package wire

import (
	"encoding/binary"
	"fmt"
	"io"
)

// Entry is one file of an archive. The node translates these to and from tar: Go's tar package
// would link the guest against libc, and this way every tar that leaves a node is well formed.
//
// In a stream, an entry is a record and then Size bytes.
type Entry struct {
	Kind           int64
	Name, Target   string // the target of a link
	Mode, UID, GID int64
	Seconds, Nanos int64 // when it was modified
	Size           int64
	Xattrs         []string // names and values by turns
}

// The kinds of entry.
const (
	EntryFile = iota + 1
	EntryDirectory
	EntrySymlink
	EntryHardLink
	EntryFIFO
)

const maxRecord = 2 << 20

func (m *Entry) fields(c *codec) {
	c.string(&m.Name)
	c.string(&m.Target)
	for _, v := range [...]*int64{&m.Kind, &m.Mode, &m.UID, &m.GID, &m.Seconds, &m.Nanos, &m.Size} {
		c.int(v)
	}
	c.strings(&m.Xattrs)
}

// WriteRecord writes a message among data: its encoded length, and then its fields.
func WriteRecord(w io.Writer, m Message) error {
	c := codec{buf: make([]byte, 4, 256)}
	m.fields(&c)
	binary.BigEndian.PutUint32(c.buf, uint32(len(c.buf)-4))
	_, err := w.Write(c.buf)
	return err
}

// ReadRecord fills m. After the last record it returns io.EOF.
func ReadRecord(r io.Reader, m Message) error {
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(length[:])
	if size > maxRecord {
		return fmt.Errorf("%w: a record of %d bytes", ErrProtocol, size)
	}
	payload := make([]byte, size)
	if _, err := io.ReadFull(r, payload); err == io.EOF {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}
	return Decode(payload, m)
}

// WriteEntry writes all of an entry but its contents.
func WriteEntry(w io.Writer, entry *Entry) error { return WriteRecord(w, entry) }

// ReadEntry reads up to an entry's contents. After the last entry it returns io.EOF.
func ReadEntry(r io.Reader) (*Entry, error) {
	entry := new(Entry)
	if err := ReadRecord(r, entry); err != nil {
		return nil, err
	}
	if entry.Kind < EntryFile || entry.Kind > EntryFIFO || entry.Size < 0 || (entry.Size > 0 && entry.Kind != EntryFile) || len(entry.Xattrs)%2 != 0 {
		return nil, fmt.Errorf("%w: a malformed entry", ErrProtocol)
	}
	return entry, nil
}

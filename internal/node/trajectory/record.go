package trajectory

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/seal"
)

// A record is these little-endian fields, then the sandbox's ID, then the event: in JSON, or sealed
// after the byte sealedMark.
const (
	atChecksum = 0  // uint32 of all that follows, seeded with the position
	atSize     = 4  // uint32, of the whole record
	atTime     = 8  // Unix nanoseconds
	atChain    = 16 // the chain before this record, but with this record's seq
	atEnded    = atChain + chainBytes
	atIDBytes  = atEnded + 1
	atID       = atIDBytes + 1

	chainBytes     = 5*8 + 1
	maxIDBytes     = math.MaxUint8
	maxRecordBytes = 128 << 20

	sealedMark, sealPurpose = 's', "trajectory"

	// anchorEvery is the stride by which a reader crosses a long trajectory.
	anchorEvery = 256
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errDamaged = errors.New("damaged or incomplete")
)

// record is all of a record but its event.
type record struct {
	position, size int64
	id             string
	time           time.Time
	ended          bool // the sandbox is destroyed
	before         chain
}

// chain is the trajectory up to and including r.
func (r *record) chain() chain {
	c := r.before
	c.last = r.position
	c.bytes += r.size
	if c.first == 0 {
		c.first = r.position
	}
	if c.seq%anchorEvery == 0 {
		c.anchor = r.position
	}
	return c
}

// storedEvent hides the fields that the record holds, so that events are encoded outside the log's lock.
type storedEvent struct {
	api.Event
	Seq  struct{} `json:"seq,omitzero"`
	Time struct{} `json:"time,omitzero"`
}

// newFrame makes a record's bytes, which seal completes.
func newFrame(id string, e api.Event, key *seal.Key) ([]byte, error) {
	return frameOf(id, forWire(e), key)
}

// frameOf takes an event that is cut and encoded already.
func frameOf(id string, e api.Event, key *seal.Key) ([]byte, error) {
	if id == "" || len(id) > maxIDBytes {
		return nil, fmt.Errorf("a sandbox ID has from 1 to %d bytes, not %d", maxIDBytes, len(id))
	}
	frame := bytes.NewBuffer(make([]byte, atID, 512))
	frame.WriteString(id)
	encoder := json.NewEncoder(frame)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(&storedEvent{Event: e}); err != nil {
		return nil, fmt.Errorf("encode a %s event: %w", e.Type, err)
	}
	if key != nil {
		sealed := key.Seal(sealPurpose, frame.Bytes()[atID+len(id):])
		frame.Truncate(atID + len(id))
		frame.WriteByte(sealedMark)
		frame.Write(sealed)
	}
	if frame.Len() > maxRecordBytes {
		return nil, fmt.Errorf("a %s event of %d bytes is too large", e.Type, frame.Len())
	}
	return frame.Bytes(), nil
}

func (r *record) seal(frame []byte) {
	le.PutUint32(frame[atSize:], uint32(r.size))
	le.PutUint64(frame[atTime:], uint64(r.time.UnixNano()))
	appendChain(frame[:atChain], r.before)
	frame[atEnded] = flag(r.ended)
	frame[atIDBytes] = byte(len(r.id))
	le.PutUint32(frame[atChecksum:], checksum(frame, r.position))
}

func checksum(frame []byte, position int64) uint32 {
	return crc32.Update(uint32(position), castagnoli, frame[atSize:])
}

// parseHead parses the start of a record without its checksum. Its pointers lead strictly backwards,
// so that no damage can make a reader loop.
func parseHead(data []byte, position int64) (record, error) {
	if len(data) < atID || len(data) < atID+int(data[atIDBytes]) {
		return record{}, errDamaged
	}
	r := record{
		position: position,
		size:     int64(le.Uint32(data[atSize:])),
		id:       string(data[atID : atID+int(data[atIDBytes])]),
		time:     time.Unix(0, int64(le.Uint64(data[atTime:]))),
		ended:    data[atEnded] != 0,
		before:   parseChain(data[atChain:]),
	}
	c := r.before
	if r.size <= int64(atID+len(r.id)) || r.size > maxRecordBytes || c.seq < 1 || c.anchor < 0 || c.anchor > c.last || c.last >= position {
		return record{}, errDamaged
	}
	return r, nil
}

// parseRecord parses and checks the record that data starts with.
func parseRecord(data []byte, position int64) (record, error) {
	r, err := parseHead(data, position)
	if err != nil || r.size > int64(len(data)) || le.Uint32(data[atChecksum:]) != checksum(data[:r.size], position) {
		return record{}, errDamaged
	}
	return r, nil
}

func parseEvent(data []byte, position int64, key *seal.Key) (api.Event, error) {
	r, err := parseRecord(data, position)
	if err != nil {
		return api.Event{}, err
	}
	if data = data[atID+len(r.id) : r.size]; data[0] == sealedMark {
		if data, err = key.Open(sealPurpose, data[1:]); err != nil {
			return api.Event{}, err
		}
	}
	var e api.Event
	if err := json.Unmarshal(data, &e); err != nil {
		return api.Event{}, fmt.Errorf("%w: %w", errDamaged, err)
	}
	e.Seq, e.Time = r.before.seq, r.time.UTC()
	return e, nil
}

func appendChain(data []byte, c chain) []byte {
	for _, n := range [...]int64{c.first, c.last, c.anchor, c.seq, c.bytes} {
		data = le.AppendUint64(data, uint64(n))
	}
	return append(data, flag(c.full))
}

func parseChain(data []byte) chain {
	field := func(i int) int64 { return int64(le.Uint64(data[8*i:])) }
	return chain{field(0), field(1), field(2), field(3), field(4), data[chainBytes-1] != 0}
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

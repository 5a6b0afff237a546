package forecast

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"
)

// stateVersion changes with the layout, and with whatever gives the weights their meaning.
const stateVersion = 1

var errDamagedState = errors.New("the forecaster's state is damaged")

// stateHeader follows the version's byte. After it come the history, the issued forecasts and a CRC-32 of it all.
type stateHeader struct {
	Step                       time.Duration
	Ahead                      int64
	LatestSeconds, LatestNanos int64
	Errors                     [len(Models)]rollingMean
	Scale                      scale
	Net                        network
}

// MarshalBinary returns all that the Forecaster knows, in under 200 KiB.
func (f *Forecaster) MarshalBinary() (data []byte, err error) {
	header := &stateHeader{f.step, int64(f.ahead), f.latest.Unix(), int64(f.latest.Nanosecond()), f.errors, f.scale, f.net}
	data = []byte{stateVersion}
	for _, part := range []any{header, f.history.oldestFirst(), f.issued.oldestFirst()} {
		if data, err = binary.Append(data, binary.LittleEndian, part); err != nil {
			return nil, err
		}
	}
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), nil
}

// UnmarshalBinary goes on exactly where the marshalled Forecaster stopped. A zero Forecaster takes any
// step and horizon; one from New refuses others than its own. An error leaves f as it was.
func (f *Forecaster) UnmarshalBinary(data []byte) error {
	end := len(data) - crc32.Size
	if end < 1 {
		return errDamagedState
	}
	if data[0] != stateVersion {
		return fmt.Errorf("the forecaster's state has version %d, and this program reads version %d", data[0], stateVersion)
	}
	var header stateHeader
	body := bytes.NewReader(data[1:end])
	if crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) || binary.Read(body, binary.LittleEndian, &header) != nil {
		return errDamagedState
	}
	loaded := New(header.Step, header.Step*time.Duration(header.Ahead))
	if f.step != 0 && (f.step != loaded.step || f.ahead != loaded.ahead) {
		return fmt.Errorf("the forecaster's state looks %d steps of %v ahead, not %d of %v", loaded.ahead, loaded.step, f.ahead, f.step)
	}
	if binary.Read(body, binary.LittleEndian, loaded.history.items) != nil || binary.Read(body, binary.LittleEndian, loaded.issued.items) != nil || body.Len() > 0 {
		return errDamagedState
	}
	loaded.history.newest, loaded.issued.newest = len(loaded.history.items)-1, len(loaded.issued.items)-1
	loaded.latest = time.Unix(header.LatestSeconds, header.LatestNanos)
	loaded.errors, loaded.scale, loaded.net = header.Errors, header.Scale, header.Net
	*f = *loaded
	return nil
}

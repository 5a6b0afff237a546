package monitor

import (
	"path"
	"testing"
)

func FuzzDecode(f *testing.F) {
	f.Add(uint8(Open), "", "../b\x00\x00a\x00w\x00")
	f.Add(uint8(Connect), "\x02\x00\x00\x50\x0a\x00\x00\x01", "\x00\x00")
	f.Add(uint8(Exec), "", "\x00\x00ls\x00")
	f.Fuzz(func(t *testing.T, kind uint8, raw, texts string) {
		record := make([]byte, headerBytes)
		native.PutUint16(record[atKind:], uint16(kind))
		native.PutUint16(record[atRawBytes:], uint16(len(raw)))
		e := decode(append(record, raw+texts...))
		if e.Kind == Open && e.Path != "" && (!path.IsAbs(e.Path) || path.Clean(e.Path) != e.Path) || e.Kind == Exec && len(e.Argv) == 0 {
			t.Errorf("got %+v", e)
		}
	})
}

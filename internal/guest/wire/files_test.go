package wire

import (
	"errors"
	"math"
	"testing"
)

func TestWhatAGuestSaysOfFilesIsChecked(t *testing.T) {
	good := FileEvent{Type: "created", Name: "d/f", Info: FileInfo{Path: "/d/f", Type: "file", Seconds: math.MaxInt64}}
	if event, err := good.Checked(); err != nil || event.Info.ModifiedAt.Year() != 9999 {
		t.Fatalf("got %+v, %v", event, err)
	}
	for i, spoil := range []func(*FileEvent){
		func(e *FileEvent) { e.Type = "started" },
		func(e *FileEvent) { e.Name = "" },
		func(e *FileEvent) { e.Name = "../f" },
		func(e *FileEvent) { e.Name = "/f" },
		func(e *FileEvent) { e.Info.Path = "/d/../f" },
		func(e *FileEvent) { e.Info.Type = "door" },
		func(e *FileEvent) { e.Info.Mode = -1 },
		func(e *FileEvent) { e.Info.Size = -1 },
		func(e *FileEvent) { e.Info.Attributes = []string{"no value"} },
	} {
		bad := good
		spoil(&bad)
		if _, err := bad.Checked(); !errors.Is(err, ErrProtocol) {
			t.Errorf("case %d: got %v", i, err)
		}
	}
}

package delta

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestALinkInADirectorysPlaceLeadsNowhere(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	var o opener
	defer o.close()
	link := place{o.layer(dir), "/d/link"}
	link.layer.restless = true
	if err := errors.Join(o.err, os.Mkdir(dir+"/d", 0o700), os.Symlink("inside", dir+"/d/link"), os.Symlink("outside", outside+"/link")); err != nil {
		t.Fatal(err)
	}
	f, err := link.stat()
	if err != nil || f == nil || f.kind() != unix.S_IFLNK {
		t.Fatalf("got %+v, %v", f, err)
	}
	if target, err := f.target(); target != "inside" {
		t.Errorf("it leads to %q; %v", target, err)
	}
	if missing, err := (place{link.layer, "/d/none"}).stat(); missing != nil || err != nil {
		t.Errorf("a missing file: %+v, %v", missing, err)
	}

	if err := errors.Join(os.RemoveAll(dir+"/d"), os.Symlink(outside, dir+"/d")); err != nil {
		t.Fatal(err)
	}
	if _, err := link.stat(); !errors.Is(err, unix.ELOOP) {
		t.Errorf("stat: %v", err)
	}
	if target, err := f.target(); !errors.Is(err, unix.ELOOP) {
		t.Errorf("it leads to %q; %v", target, err)
	}
}

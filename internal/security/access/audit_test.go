package access

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

func TestTheAuditLogKeepsItsLatestTwoFiles(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	d, err := Open(dir, "secret")
	check(err)
	const lineBytes = 32 << 10
	filler := bytes.Repeat(append(bytes.Repeat([]byte{'x'}, lineBytes-1), '\n'), maxAuditBytes/lineBytes)
	_, newer := (&AuditFile{Dir: dir}).paths()
	for _, action := range []string{"first", "second"} {
		check(d.Audit(api.AuditEntry{Action: action}))
		file, err := os.OpenFile(newer, os.O_WRONLY|os.O_APPEND, 0)
		check(err)
		_, err = file.Write(filler)
		check(err)
		check(file.Close())
	}
	d, err = Open(dir, "secret")
	check(err)
	check(d.Audit(api.AuditEntry{Action: "third"}))
	var got string
	for cursor := "0"; cursor != ""; {
		page, err := d.AuditLog(1, cursor)
		check(err)
		got, cursor = got+fmt.Sprintf("%d %s; ", page.Entries[0].Seq, page.Entries[0].Action), page.Next
	}
	if got != "2 second; 3 third; " {
		t.Errorf("got %s", got)
	}
}

package mcp_test

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"strings"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandlot-rl/sandlot/internal/frontend/mcp"
)

func TestRead(t *testing.T) {
	skipIfShort(t)
	c := serve(t, func(o *mcp.Options) { o.OutputBytes = 5 }).connect()
	id := c.Create(nil)
	c.Prints(id, `cd /tmp; seq 9 >nine; printf 'a\nb' >open; : >empty; printf 'caf\351\n' >latin; truncate -s 1G sparse
		{ head -c 20000 /dev/zero | tr '\0' x; echo; echo end; } >long`, "[exit status 0]")
	at := func(name string, start, count int) args {
		return args{"sandbox_id": id, "path": "/tmp/" + name, "start_line": start, "line_count": count}
	}
	for want, call := range map[string]args{
		"1\n2\n3\n4\n5\n[lines 1 to 5; for more, read again with start_line 6]": at("nine", 0, 0),
		"2\n3\n[lines 2 to 3; for more, read again with start_line 4]":          at("nine", 2, 2),
		"5\n6\n7\n8\n9\n":     at("nine", 5, 0),
		"9\n":                 at("nine", 9, 1),
		"b":                   at("open", 2, 0),
		"end\n":               at("long", 2, 0),
		"[the file is empty]": at("empty", 0, 0),
		"caf\uFFFD\n[bytes that are not UTF-8 are shown as \uFFFD]":                                                                       at("latin", 0, 0),
		"xxxxxxxxxx\n[line 1 is cut after 10 bytes: get its rest with sed and cut in sandbox_run, and any later lines with start_line 2]": at("long", 0, 0),
	} {
		equal(t, fmt.Sprint(call), c.OK("read", call).Text, want)
	}
	equal(t, "next_line", c.OK("read", at("nine", 2, 2)).Fields["next_line"], any(4.0))
	c.Fails("read", at("nine", 10, 0), "last line is 9")
	c.Fails("read", at("open", 5, 0), "last line is 2")
	c.Fails("read", at("nine", -1, 0), "negative")
	c.Fails("read", at("sparse", 0, 0), "binary")
	c.Fails("read", at("missing", 0, 0), "path_not_found")
	c.Fails("read", at("", 0, 0), "directory")
	c.Fails("read", args{"sandbox_id": id, "path": "nine"}, "must be absolute")
	c.Prints(id, "truncate -s 1G long", "[exit status 0]")
	c.Fails("read", at("long", 4, 0), "first 64 MiB")

	draw := func(width int) []byte {
		var file bytes.Buffer
		check(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, width, 2))))
		c.OK("write", args{"sandbox_id": id, "path": "/tmp/plot", "content": file.Bytes(), "base64": true})
		return file.Bytes()
	}
	small := draw(3)
	shown := c.OK("read", at("plot", 0, 0)).Content[1].(*sdk.ImageContent)
	equal(t, "the image", shown.MIMEType+string(shown.Data), "image/png"+string(small))
	c.Prints(id, "truncate -s 2M plot", "[exit status 0]")
	c.Fails("read", at("plot", 0, 0), "smaller copy")
	draw(8001)
	c.Fails("read", at("plot", 0, 0), "smaller copy")
}

func TestWriteAndEdit(t *testing.T) {
	skipIfShort(t)
	c := serve(t, defaults).connect()
	id := c.Create(nil)
	c.Prints(id, `cd /tmp; printf 'one\r\naaa\377\r\none\r\n' >f; chmod 750 f; ln -s f link; truncate -s 9M big; seq -f '<%g>' 8 >many`, "[exit status 0]")
	edit := func(name, from, to string, all bool) args {
		return args{"sandbox_id": id, "path": "/tmp/" + name, "old_string": from, "new_string": to, "replace_all": all}
	}
	c.Fails("edit", edit("f", "one", "1", false), "first on line 1 and last on line 3")
	c.Fails("edit", edit("f", "aa", "b", false), "more than once")
	c.Fails("edit", edit("f", "two", "2", false), "not in the file")
	c.Fails("edit", edit("f", "one\naaa", "", false), `\r\n`)
	c.Fails("edit", edit("f", "", "x", false), "sandbox_write")
	c.Fails("edit", edit("f", "aaa", "aaa", false), "the same")
	c.Fails("edit", edit("missing", "a", "b", false), "path_not_found")
	c.Fails("edit", edit("big", "a", "b", false), "over 8 MiB")
	c.Fails("edit", edit("many", "\n", strings.Repeat("x", 1<<20), true), "over 8 MiB")
	equal(t, "an edit", c.OK("edit", edit("f", "aaa", "", false)).Text, `{"line":2,"replacements":1}`)
	equal(t, "an edit of all", c.OK("edit", edit("link", "one", "1", true)).Text, `{"line":1,"replacements":2}`)
	c.Prints(id, `printf '1\r\n\377\r\n1\r\n' | cmp - f && stat -c %a f && readlink link`, "750\nf\n")

	var edits sync.WaitGroup
	for i := range 8 {
		edits.Go(func() { c.Call("edit", edit("many", fmt.Sprintf("<%d>\n", i+1), "x", false)) })
	}
	edits.Wait()
	c.Prints(id, "cat many", "xxxxxxxx")

	c.Fails("write", args{"sandbox_id": id, "path": "/tmp/f", "content": "!", "base64": true}, "base64")
	c.Fails("write", args{"sandbox_id": id, "path": "/tmp", "content": ""}, "directory")
}

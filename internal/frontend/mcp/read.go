package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // for DecodeConfig
	_ "image/jpeg"
	_ "image/png"
	"io"
	"net/http"
	"path"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/narrate"
)

const (
	// Models' APIs refuse a whole conversation for one image that is too large.
	maxImageBytes  = 1 << 20
	maxImagePixels = 8000 // each way

	sniffBytes = 8 << 10
	// The lines before start_line are transferred too, and a sparse file can be of any length.
	maxSkippedBytes = 64 << 20
)

func (o *Options) readBytes() int { return 2 * o.OutputBytes }

type readInput struct {
	SandboxID string `json:"sandbox_id"`
	Path      string `json:"path" jsonschema:"An absolute path."`
	StartLine int    `json:"start_line,omitempty" jsonschema:"The first line to return, counted from 1."`
	LineCount int    `json:"line_count,omitempty" jsonschema:"The most lines to return. Default: as many as fit."`
}

type readOutput struct {
	Content  string `json:"content" jsonschema:"Empty for an image."`
	NextLine int    `json:"next_line,omitempty" jsonschema:"The start_line of the rest. Absent at the end of the file."`
	Note     string `json:"note,omitempty"`

	image *sdk.ImageContent
}

func (o readOutput) show() *sdk.CallToolResult {
	if o.Note == "" {
		return text(o.Content)
	}
	result := text(narrate.WithNote(o.Content, o.Note))
	if o.image != nil {
		result.Content = append(result.Content, o.image)
	}
	return result
}

// checkFile wants an absolute path, as a model would expect a relative one to follow its shell.
func (s *session) checkFile(ctx context.Context, id, name string) error {
	if !path.IsAbs(name) {
		return invalid("path must be absolute, not %.200q; pwd in sandbox_run shows where the shell is", name)
	}
	return s.checkSandbox(ctx, id)
}

func (s *session) read(ctx context.Context, in readInput) (out readOutput, err error) {
	if in.StartLine < 0 || in.LineCount < 0 {
		return out, invalid("start_line and line_count cannot be negative")
	}
	if err := s.checkFile(ctx, in.SandboxID, in.Path); err != nil {
		return out, err
	}
	file, err := s.svc.ReadFile(ctx, in.SandboxID, in.Path)
	if err != nil {
		return out, err
	}
	defer file.Close()
	lines := bufio.NewReaderSize(file, max(sniffBytes, s.opts.readBytes()+1))
	start, err := lines.Peek(sniffBytes)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return out, err
	case len(start) == 0:
		return readOutput{Note: "the file is empty"}, nil
	case bytes.IndexByte(start, 0) >= 0:
		return readImage(lines)
	}
	first := cmp.Or(in.StartLine, 1)
	if err := skipTo(lines, first); err != nil {
		return out, err
	}
	return readLines(lines, first, in.LineCount, s.opts.readBytes())
}

func readImage(file io.Reader) (out readOutput, err error) {
	data, err := io.ReadAll(io.LimitReader(file, maxImageBytes+1))
	if err != nil {
		return out, err
	}
	size, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return out, invalid("the file is binary (%s): look into it with sandbox_run, as with od or base64", http.DetectContentType(data))
	} else if len(data) > maxImageBytes || max(size.Width, size.Height) > maxImagePixels {
		return out, api.Errorf(api.CodeTooLarge, "the image is over %d MiB, or %d pixels on a side: read a smaller copy", maxImageBytes>>20, maxImagePixels)
	}
	out.Note = fmt.Sprintf("a %s image of %d by %d pixels", format, size.Width, size.Height)
	out.image = &sdk.ImageContent{MIMEType: "image/" + format, Data: data}
	return out, nil
}

// skipTo fails unless the file has a line of that number.
func skipTo(lines *bufio.Reader, number int) error {
	for at, skipped := 1, 0; at < number; {
		part, err := lines.ReadSlice('\n')
		if skipped += len(part); skipped > maxSkippedBytes {
			return api.Errorf(api.CodeTooLarge, "start_line is beyond the file's first %d MiB: use tail or sed in sandbox_run", maxSkippedBytes>>20)
		}
		if err == nil {
			_, err = lines.Peek(1)
		}
		switch {
		case err == nil:
			at++
		case errors.Is(err, io.EOF):
			return invalid("start_line is %d, but the file's last line is %d", number, at)
		case !errors.Is(err, bufio.ErrBufferFull):
			return err
		}
	}
	return nil
}

// readLines returns the whole lines that fit in room, and no more than count unless that is 0.
func readLines(lines *bufio.Reader, first, count, room int) (out readOutput, err error) {
	window, err := lines.Peek(room + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return out, err
	}
	taken, size := 0, 0
	for line := range bytes.Lines(window) {
		if size+len(line) > room || taken == count && count > 0 {
			break
		}
		taken, size = taken+1, size+len(line)
	}
	switch {
	case taken == 0:
		out.Content, out.NextLine = narrate.Text(string(window[:room])), first+1
		out.Note = fmt.Sprintf("line %d is cut after %d bytes: get its rest with sed and cut in sandbox_run, and any later lines with start_line %d", first, room, first+1)
		return out, nil
	case size < len(window):
		out.NextLine = first + taken
		out.Note = fmt.Sprintf("lines %d to %d; for more, read again with start_line %d", first, out.NextLine-1, out.NextLine)
	}
	if out.Content = narrate.Text(string(window[:size])); !utf8.Valid(window[:size]) {
		out.Note = strings.TrimSuffix("bytes that are not UTF-8 are shown as \uFFFD; "+out.Note, "; ")
	}
	return out, nil
}

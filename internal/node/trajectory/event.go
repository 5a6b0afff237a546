package trajectory

import (
	"encoding/base64"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandlot-rl/sandlot/api"
)

// forWire cuts and encodes the raw bytes in e, on copies.
func forWire(e api.Event) api.Event {
	var payloads []*string
	shorten := func(text *string, limit, tail int) {
		if len(*text) > limit {
			*text, e.Cut = headAndTail(*text, limit-tail, tail), true
		}
	}
	if e.Exec != nil {
		e.Exec = new(*e.Exec)
		shorten(&e.Exec.Command, api.MaxEventInputBytes, 0)
		shorten(&e.Exec.Stdin, api.MaxEventInputBytes, 0)
		payloads = append(payloads, &e.Exec.Stdin)
	}
	if e.Process != nil {
		e.Process = new(*e.Process)
		shorten(&e.Process.Command, api.MaxEventInputBytes, 0)
	}
	if e.Result != nil {
		e.Result = new(*e.Result)
		shorten(&e.Result.Stdout, api.MaxEventOutputBytes, api.MaxEventOutputBytes/2)
		shorten(&e.Result.Stderr, api.MaxEventOutputBytes, api.MaxEventOutputBytes/2)
		payloads = append(payloads, &e.Result.Stdout, &e.Result.Stderr)
	}
	if e.Data != nil {
		e.Data = new(*e.Data)
		if e.Cut || len(e.Data.Content) > api.MaxEventInputBytes {
			e.Data.Content, e.Cut = "", true
		}
		payloads = append(payloads, &e.Data.Content)
	}
	e.Encoding = ""
	// A small tar is mostly NULs, each of which takes six bytes in JSON.
	isTar := e.Type == api.EventArchiveWritten && e.Data != nil && strings.Contains(e.Data.Content, "\x00")
	if isTar || slices.ContainsFunc(payloads, func(text *string) bool { return !utf8.ValidString(*text) }) {
		e.Encoding = api.EncodingBase64
		for _, text := range payloads {
			*text = base64.StdEncoding.EncodeToString([]byte(*text))
		}
	}
	return e
}

// headAndTail drops the middle of text. It gives up a few more bytes where that keeps text UTF-8.
func headAndTail(text string, head, tail int) string {
	resume := len(text) - tail
	wholeHead, wholeResume := head, resume
	for wholeHead > head-utf8.UTFMax && !utf8.RuneStart(text[wholeHead]) {
		wholeHead--
	}
	for wholeResume < min(len(text), resume+utf8.UTFMax) && !utf8.RuneStart(text[wholeResume]) {
		wholeResume++
	}
	if kept := text[:wholeHead] + text[wholeResume:]; utf8.ValidString(kept) {
		return kept
	}
	return text[:head] + text[resume:]
}

package configfile

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
)

const path = "/etc/sandlot/config.yaml"

func sections() Sections {
	node, gateway := pflag.NewFlagSet("", pflag.ContinueOnError), pflag.NewFlagSet("", pflag.ContinueOnError)
	node.String("config", "", "`FILE`")
	node.String("api-key-file", "", "`FILE`")
	node.String("data", "", "`DIR`")
	node.String("criu", "", "`PATH`")
	node.String("zone", "", "`NAME`")
	node.Int("pool", 0, "")
	node.Uint32("memory-mb", 0, "")
	node.Float64("headroom", 0, "")
	node.Bool("no-pull", false, "")
	node.StringSlice("waive", []string{"default"}, "")
	node.StringSlice("node-label", nil, "`KEY=VALUE`")
	node.StringArray("volume-root", nil, "`DIR[:ro]`")
	gateway.StringSlice("nodes", nil, "")
	return Sections{"node": node, "gateway": gateway}
}

// describe returns what the flags hold after the text, or its fault.
func describe(text string) string {
	flags := sections()
	file, err := Parse(path, []byte(text), flags)
	if err != nil {
		return strings.TrimPrefix(err.Error(), path+": ")
	}
	var held []string
	for _, s := range file.Settings {
		held = append(held, fmt.Sprintf("%s=%s", s.Key, flags[s.Section].Lookup(s.Key).Value))
	}
	return strings.Join(held, " ")
}

const sample = `version: 1
node:
  pool: 32
  no-pull: true
  waive: [a, b]
gateway:
  nodes:
    - http://a:7070
`

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+sample)))
	for name, text := range map[string]string{
		"clean":           sample,
		"Windows":         "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"UTF-16":          string(wide),
		"markers":         "---\n" + sample + "...\n",
		"comments":        strings.ReplaceAll(sample, "\n", "  # why\n\n"),
		"stray tabs":      strings.ReplaceAll(sample, "\n", "\t\r\n\t\r\n\t# why\n \t\n"),
		"quotes":          strings.NewReplacer("32", `"32"`, "true", `'true'`, "1\n", "\"1\"\n").Replace(sample),
		"other spellings": strings.NewReplacer("no-pull: true", "no_pull: Yes", "[a, b]", "a,b").Replace(sample),
		"spaced commas":   strings.ReplaceAll(sample, "[a, b]", "a, b"),
		"no version":      strings.TrimPrefix(sample, "version: 1\n"),
	} {
		if got := describe(text); got != "pool=32 no-pull=true waive=[a,b] nodes=[http://a:7070]" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

var settings = map[string]string{
	"":                                     "",
	"# nothing\nnode:\n":                   "",
	"node: {zone: 1.10}":                   "zone=1.10",
	"node: {zone: no}":                     "zone=no",
	"node: {node-label: {gpu: no, v: 01}}": "node-label=[gpu=no,v=01]",
	"node: {data: state}":                  "data=/etc/sandlot/state",
	"node: {data: ~/state}":                "data=/home/u/state",
	"node: {criu: criu}":                   "criu=criu",
	"node: {criu: ./criu}":                 "criu=/etc/sandlot/criu",
	"node: {volume-root: ['a:ro', /b]}":    "volume-root=[/etc/sandlot/a:ro,/b]",

	"node:\n  pol: 1":                       `line 2: node has no setting "pol"; did you mean pool?`,
	"node:\n  api_key: secret":              `line 2: node has no setting "api_key"; put the value in a file, and name that with api-key-file`,
	"node:\n  config: other.yaml":           `line 2: node has no setting "config"`,
	"node:\n  nodes: [a]":                   "line 2: node has no setting \"nodes\"; it belongs, indented, beneath `gateway:`",
	"node:\npool: 1":                        "line 2: \"pool\" is no section; it belongs, indented, beneath `node:`",
	"nod:\n  pool: 1":                       `line 1: "nod" is no section; did you mean node?`,
	"node: 3":                               "line 1: node must have settings beneath it, each as `key: value`",
	"version: 2":                            `line 1: this release reads version 1, not "2"`,
	"pool = 1":                              "it must be YAML, with lines such as `node:` and, indented beneath, `pool: 32`",
	"node:\n  no-pull: on\n  no_pull: off":  "line 3: no-pull is set already, on line 2",
	"node:\n  pool: many":                   `line 2: pool must be a whole number, not "many"`,
	"node:\n  pool: 010":                    `line 2: pool must have no leading zero, as "010" has`,
	"node:\n  pool: [1, 2]":                 "line 2: pool takes one value, not a list",
	"node:\n  pool:":                        "line 2: pool is empty: give a value, or remove the setting",
	"node:\n  waive: []":                    "line 2: waive is empty: give a value, or remove the setting",
	"node:\n  memory-mb: 8G":                `line 2: memory-mb must be a whole number from 0 up, not "8G"`,
	"node:\n  memory-mb: 99999999999":       `line 2: memory-mb must be a smaller number, not "99999999999"`,
	"node:\n  headroom: 0,2":                `line 2: headroom must be a number such as 0.5, not "0,2"`,
	"node:\n  no-pull: maybe":               `line 2: no-pull must be true or false, not "maybe"`,
	"node:\n  data: $HOME/x":                `line 2: data has a variable, in "$HOME/x", and none is expanded here`,
	"node:\n  data: \u201c/srv\u201d":       "line 2: data has the character U+201C, in \"\u201c/srv\u201d\": use plain spaces and straight quotes",
	"node:\n  volume-root:\n    - /srv: ro": "line 2: volume-root takes a list of plain values: put one that has a colon and a space in quotes",
}

func TestSettingsAndFaults(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	for text, want := range settings {
		if got := describe(text); got != want {
			t.Errorf("%q:\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestAnEndlessFileIsRefused(t *testing.T) {
	if _, err := Read("/dev/zero"); err == nil || !strings.Contains(err.Error(), "larger than 1 MiB") {
		t.Error(err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	for text := range settings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, err := Parse(path, []byte(text), sections())
		if err != nil {
			if api.CodeOf(err) != api.CodeInvalidRequest {
				t.Errorf("an untyped error: %v", err)
			}
			return
		}
		fresh := sections()
		for _, s := range file.Settings {
			if err := s.Set(fresh[s.Section].Lookup(s.Key)); err != nil || len(s.Values) == 0 {
				t.Errorf("%+v was accepted: %v", s, err)
			}
		}
	})
}

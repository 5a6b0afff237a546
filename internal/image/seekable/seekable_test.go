package seekable

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/containerd/stargz-snapshotter/estargz"

	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var moment = time.Unix(1700000000, 987654321).UTC()

// sample has files around each size at which the packer does something else.
func sample(t testing.TB) (archive []byte, files map[string]string) {
	files = map[string]string{}
	entries := []it.Entry{it.Dir("d"), it.Symlink("link", "d/0"), it.File("empty", "")}
	for i, size := range []int{1, 700, memberBytes - 1, memberBytes + 1, chunkBytes, chunkBytes + 1, 2*chunkBytes + 5, 3} {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(data[:size/2])
		name := fmt.Sprint("d/", i)
		files[name], entries = string(data), append(entries, it.File(name, string(data)).WithTime(moment))
	}
	return it.Tar(t, append(entries, it.HardLink("again", "d/1"))...), files
}

func pack(t testing.TB, archive []byte) ([]byte, Packed) {
	var blob bytes.Buffer
	packed, err := Pack(&blob, bytes.NewReader(archive))
	check(t, err)
	return blob.Bytes(), packed
}

func document(t testing.TB, blob []byte, digest string) []byte {
	offset, err := IndexOffset(blob[len(blob)-FooterBytes:], int64(len(blob)))
	check(t, err)
	text, err := Unwrap(blob[offset:], digest)
	check(t, err)
	return text
}

func wantFiles(t *testing.T, blob []byte, digest string, want map[string]string) *Index {
	index, err := Parse(document(t, blob, digest), int64(len(blob)))
	if check(t, err); len(index.Files) != len(want) {
		t.Fatalf("%d files, want %d", len(index.Files), len(want))
	}
	for _, file := range index.Files {
		data := make([]byte, file.Size)
		for _, c := range file.Chunks {
			check(t, c.Unpack(data[c.At:][:c.Size], blob[c.From:c.To]))
		}
		if string(data) != want[file.Path] {
			t.Errorf("%s differs", file.Path)
		}
	}
	return index
}

func TestAPackedLayerIsReadInParts(t *testing.T) {
	archive, files := sample(t)
	blob, packed := pack(t, archive)
	file := wantFiles(t, blob, packed.IndexDigest, files).Files[1]
	if !file.ModTime.Equal(moment) {
		t.Errorf("the time became %v", file.ModTime)
	}
	c := file.Chunks[0]
	if c.Skip++; c.Unpack(make([]byte, c.Size), blob[c.From:c.To]) == nil {
		t.Error("other bytes passed for the chunk")
	}
}

func TestAPackedLayerIsAPlainTarAndPacksToItself(t *testing.T) {
	archive, files := sample(t)
	blob, packed := pack(t, archive)
	unzipped, err := gzip.NewReader(bytes.NewReader(blob))
	check(t, err)
	plain, err := io.ReadAll(unzipped)
	if check(t, err); it.Digest(plain) != packed.DiffID || it.Digest(blob) != packed.Digest || int64(len(blob)) != packed.Size {
		t.Errorf("%+v describes something else", packed)
	}
	entries := tar.NewReader(bytes.NewReader(plain))
	for header, err := entries.Next(); err == nil; header, err = entries.Next() {
		if data, _ := io.ReadAll(entries); string(data) == files[header.Name] {
			delete(files, header.Name)
		}
	}
	if _, again := pack(t, plain); len(files) > 0 || again != packed {
		t.Errorf("%d files differ, and packing again gave %+v", len(files), again)
	}
}

func TestTheFormatsOwnLibraryAgrees(t *testing.T) {
	archive, files := sample(t)
	blob, packed := pack(t, archive)
	theirs, err := estargz.Open(io.NewSectionReader(bytes.NewReader(blob), 0, packed.Size))
	check(t, err)
	if theirs.TOCDigest().String() != packed.IndexDigest {
		t.Fatalf("its index is %s", theirs.TOCDigest())
	}
	for name, want := range files {
		file, err := theirs.OpenFile(name)
		check(t, err)
		got := make([]byte, len(want))
		if _, err := file.ReadAt(got, 0); err != nil || string(got) != want {
			t.Errorf("it reads %s differently: %v", name, err)
		}
	}

	built, err := estargz.Build(io.NewSectionReader(bytes.NewReader(archive), 0, int64(len(archive))),
		estargz.WithPrioritizedFiles([]string{"d/3"}), estargz.WithChunkSize(300_000), estargz.WithCompressionLevel(1))
	check(t, err)
	defer built.Close()
	blob, err = io.ReadAll(built)
	check(t, err)
	if index := wantFiles(t, blob, built.TOCDigest().String(), files); index.Hot != 1 || index.Files[0].Path != "d/3" {
		t.Errorf("%d files are hot, from %s", index.Hot, index.Files[0].Path)
	}
}

func TestWhatAnIndexCannotSayGetsNone(t *testing.T) {
	if _, packed := pack(t, it.Tar(t, it.File("caf\xe9", "x"))); packed.IndexDigest != "" {
		t.Error("a name that is not UTF-8 was indexed")
	}
}

var chunkDigest = `"chunkDigest":"sha256:` + strings.Repeat("0", 64) + `"`

func TestMalformedIndexes(t *testing.T) {
	for entries, want := range map[string]string{
		`null`:                                      "empty entry",
		`{"name":"a","type":"door"}`:                "door",
		`{"name":"a","type":"chunk"}`:               "do not cover",
		`{"type":"reg","size":9,"offset":5}`:        "malformed digest",
		`{"type":"reg","size":9,"offset":1000}`:     "outside the blob",
		`{"type":"reg","size":99999999,"offset":5}`: "larger than",
		`{"type":"reg","size":9,"chunkSize":4,"offset":5,` + chunkDigest + `}`: "do not cover",
	} {
		if _, err := Parse([]byte(`{"version":1,"entries":[`+entries+`]}`), 1000); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", entries, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	blob, packed := pack(f, it.Tar(f, it.Dir("d"), it.File("d/a", "a").WithXattr("user.a", "b"), it.File("b", "b")))
	f.Add(document(f, blob, packed.IndexDigest))
	f.Fuzz(func(t *testing.T, text []byte) {
		index, err := Parse(text, packed.Size)
		for i := 0; err == nil && i < len(index.Files); i++ {
			var covered int64
			for _, c := range index.Files[i].Chunks {
				if c.At != covered || c.From < 0 || c.From >= c.To || c.To > packed.Size || c.Size <= 0 {
					t.Fatalf("accepted %+v", c)
				}
				covered += c.Size
			}
			if covered != index.Files[i].Size {
				t.Fatalf("accepted %+v", index.Files[i])
			}
		}
	})
}

package seekable

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/containerd/stargz-snapshotter/estargz"
	"github.com/klauspost/compress/gzip"
)

// FooterBytes is the length of a blob's end, which says where its index starts.
const FooterBytes = estargz.FooterSize

// The bounds on what is read into memory.
const (
	MaxIndexBytes = 256 << 20
	MaxChunkBytes = 64 << 20
)

// Index is a layer without its files' contents.
type Index struct {
	// Headers is the tar's entries, in order.
	Headers []*tar.Header
	// Files is those that have contents.
	Files []File
	// Hot counts the first files, which the layer's maker wants fetched at once.
	Hot int
}

// File is a regular file that is not empty.
type File struct {
	Path    string
	Size    int64
	ModTime time.Time
	// Capability is the one attribute that a write removes.
	Capability []byte
	Chunks     []Chunk
}

// Chunk is a part of a file. It lies Skip bytes into what the blob's bytes From up to To unpack to.
type Chunk struct {
	At, Size       int64
	From, To, Skip int64
	Digest         string // its SHA-256, as raw bytes
}

// Matches reports whether data is the chunk.
func (c Chunk) Matches(data []byte) bool {
	sum := sha256.Sum256(data)
	return string(sum[:]) == c.Digest
}

// CapabilityXattr holds File.Capability.
const CapabilityXattr = "security.capability"

func clean(name string) string { return path.Clean(strings.TrimLeft(name, "/")) }

// IsBookkeeping reports whether a tar's entry belongs to the format, and not to the image.
func IsBookkeeping(name string) bool {
	name = clean(name)
	return name == estargz.TOCTarName || name == estargz.PrefetchLandmark || name == estargz.NoPrefetchLandmark
}

// IndexOffset reads the footer of a blob of that size.
func IndexOffset(footer []byte, size int64) (int64, error) {
	_, offset, _, err := new(estargz.GzipDecompressor).ParseFooter(footer)
	if err == nil && (offset <= 0 || offset >= size-FooterBytes || size-offset > MaxIndexBytes) {
		err = fmt.Errorf("it puts the index at %d of %d bytes", offset, size)
	}
	if err != nil {
		return 0, fmt.Errorf("malformed footer: %w", err)
	}
	return offset, nil
}

// Unwrap returns the index that starts a blob's tail, if it has that digest.
func Unwrap(tail []byte, digest string) ([]byte, error) {
	plain, err := gzip.NewReader(bytes.NewReader(tail))
	if err != nil {
		return nil, fmt.Errorf("malformed index: %w", err)
	}
	archive := tar.NewReader(plain)
	header, err := archive.Next()
	if err != nil {
		return nil, fmt.Errorf("malformed index: %w", err)
	} else if header.Size > MaxIndexBytes {
		return nil, fmt.Errorf("the index is larger than %d MiB", MaxIndexBytes>>20)
	}
	document, err := io.ReadAll(archive)
	if actual := fmt.Sprintf("sha256:%x", sha256.Sum256(document)); err == nil && actual != digest {
		err = fmt.Errorf("the index has the digest %s where %s was expected", actual, digest)
	}
	return document, err
}

// Parse reads the index of a blob whose size is end. Each file's chunks cover it exactly.
func Parse(document []byte, end int64) (*Index, error) {
	var toc estargz.JTOC
	if err := json.Unmarshal(document, &toc); err != nil {
		return nil, fmt.Errorf("malformed index: %w", err)
	} else if toc.Version != 1 || slices.Contains(toc.Entries, nil) {
		return nil, fmt.Errorf("the index has version %d, or an empty entry", toc.Version)
	}
	p := &parser{starts: []int64{end}}
	for _, entry := range toc.Entries {
		p.starts = append(p.starts, min(entry.Offset, end))
	}
	slices.Sort(p.starts)
	p.starts = slices.Compact(p.starts)
	for _, entry := range toc.Entries {
		if err := p.add(entry); err != nil {
			return nil, fmt.Errorf("the index's entry %.200q: %w", entry.Name, err)
		}
	}
	if p.uncovered > 0 {
		return nil, errGap
	}
	p.Files = slices.DeleteFunc(p.Files, func(f File) bool {
		return IsBookkeeping(f.Path) || strings.Contains("/"+f.Path, "/.wh.") // neither is unpacked
	})
	return &p.Index, nil
}

var errGap = errors.New("a file's chunks do not cover it")

type parser struct {
	Index
	starts    []int64 // of the gzip members, in order
	uncovered int64   // how much of the last file has no chunk yet
}

func (p *parser) add(entry *estargz.TOCEntry) (err error) {
	if (entry.Type == "chunk") != (p.uncovered > 0) {
		return errGap
	} else if p.uncovered > 0 {
		return p.addChunk(entry)
	}
	header := &tar.Header{Name: entry.Name, Linkname: entry.LinkName, Mode: entry.Mode, Uid: entry.UID, Gid: entry.GID, ModTime: time.Unix(0, 0)}
	for flag, kind := range kinds {
		if kind == entry.Type {
			header.Typeflag = flag
		}
	}
	if header.Typeflag == 0 || entry.Size < 0 {
		return fmt.Errorf("it has the type %.20q and the size %d", entry.Type, entry.Size)
	}
	if entry.ModTime3339 != "" {
		if header.ModTime, err = time.Parse(time.RFC3339, entry.ModTime3339); err != nil {
			return err
		}
	}
	for name, value := range entry.Xattrs {
		if header.PAXRecords == nil {
			header.PAXRecords = map[string]string{}
		}
		header.PAXRecords[xattrPrefix+name] = string(value)
	}
	if p.Headers = append(p.Headers, header); clean(entry.Name) == estargz.PrefetchLandmark {
		p.Hot = len(p.Files)
	}
	if header.Typeflag != tar.TypeReg || entry.Size == 0 {
		return nil
	}
	header.Size, p.uncovered = entry.Size, entry.Size
	p.Files = append(p.Files, File{Path: clean(entry.Name), Size: entry.Size, ModTime: header.ModTime.UTC(), Capability: entry.Xattrs[CapabilityXattr]})
	return p.addChunk(entry)
}

func (p *parser) addChunk(entry *estargz.TOCEntry) error {
	file := &p.Files[len(p.Files)-1]
	c := Chunk{At: entry.ChunkOffset, Size: cmp.Or(entry.ChunkSize, p.uncovered), From: entry.Offset, Skip: entry.InnerOffset}
	if c.At != file.Size-p.uncovered || c.Size < 0 || c.Size > p.uncovered {
		return errGap
	}
	member, _ := slices.BinarySearch(p.starts, c.From)
	if c.From < 0 || c.Skip < 0 || member >= len(p.starts)-1 {
		return errors.New("its contents lie outside the blob")
	}
	if max(c.Size, c.Skip) > MaxChunkBytes {
		return fmt.Errorf("a chunk is larger than %d MiB", MaxChunkBytes>>20)
	}
	// A member may go on with many entries that have no contents, and the last with the index.
	const slackBytes = 64 << 10
	c.To = min(p.starts[member+1], c.From+(c.Skip+c.Size)*9/8+slackBytes)
	text, isSHA256 := strings.CutPrefix(entry.ChunkDigest, "sha256:")
	sum, err := hex.DecodeString(text)
	if err != nil || !isSHA256 || len(sum) != sha256.Size {
		return fmt.Errorf("a chunk has the malformed digest %.100q", entry.ChunkDigest)
	}
	c.Digest = string(sum)
	file.Chunks, p.uncovered = append(file.Chunks, c), p.uncovered-c.Size
	return nil
}

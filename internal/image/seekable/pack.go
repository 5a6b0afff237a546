// Package seekable writes and reads eStargz: a gzipped tar that any tool can unpack, whose gzip members
// start at files' contents, and which ends with an index of where they lie and of their digests.
package seekable

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/containerd/stargz-snapshotter/estargz"
	"github.com/klauspost/compress/gzip"
)

// Annotation has, on a layer's descriptor, the digest of its index.
const Annotation = estargz.TOCJSONDigestAnnotation

const (
	chunkBytes = 1 << 20
	// Small files share a member of about this size, as they compress badly alone.
	memberBytes = 64 << 10
	xattrPrefix = "SCHILY.xattr."
)

var kinds = map[byte]string{
	tar.TypeReg: "reg", tar.TypeDir: "dir", tar.TypeSymlink: "symlink", tar.TypeLink: "hardlink",
	tar.TypeChar: "char", tar.TypeBlock: "block", tar.TypeFifo: "fifo",
}

// Packed describes what Pack wrote.
type Packed struct {
	Digest, DiffID string
	Size           int64
	// IndexDigest is empty if the index cannot say all that the tar does, such as a name that is not UTF-8.
	IndexDigest string
}

// packer is ours because the library's rounds times to the nearest second, which makes Python's cached bytecode stale.
type packer struct {
	blob, plain digester
	member      *gzip.Writer
	tar         *tar.Writer
	// Where the open member began, in blob and in plain.
	memberAt, memberPlainAt int64

	index  estargz.JTOC
	lossy  bool
	buffer []byte
}

type digester struct {
	io.Writer
	hash hash.Hash
	size int64
}

func (d *digester) Write(p []byte) (int, error) {
	d.hash.Write(p)
	d.size += int64(len(p))
	return d.Writer.Write(p)
}

func digestOf(h hash.Hash) string { return fmt.Sprintf("sha256:%x", h.Sum(nil)) }

// Pack rewrites an uncompressed tar. The same tar always gives the same bytes.
func Pack(w io.Writer, source io.Reader) (Packed, error) {
	p := &packer{blob: digester{Writer: w, hash: sha256.New()}, index: estargz.JTOC{Version: 1}, buffer: make([]byte, chunkBytes)}
	p.member = gzip.NewWriter(&p.blob)
	p.plain = digester{Writer: p.member, hash: sha256.New()}
	p.tar = tar.NewWriter(&p.plain)
	const landmarkContents = "\x0f"
	err := p.add(&tar.Header{Name: estargz.NoPrefetchLandmark, Typeflag: tar.TypeReg, Size: 1}, strings.NewReader(landmarkContents))
	for archive := tar.NewReader(source); err == nil; {
		header, readErr := archive.Next()
		switch {
		case readErr == io.EOF: // a wrapped EOF is a failure of the source
			return p.finish()
		case readErr != nil && !errors.Is(readErr, tar.ErrInsecurePath):
			err = readErr
		case header.Typeflag != tar.TypeXGlobalHeader && !IsBookkeeping(header.Name):
			if err = p.add(header, archive); err != nil {
				err = fmt.Errorf("entry %.200q: %w", header.Name, err)
			}
		}
	}
	return Packed{}, err
}

func (p *packer) add(header *tar.Header, body io.Reader) error {
	if header.Format = tar.FormatPAX; header.Typeflag == tar.TypeGNUSparse || header.Typeflag == tar.TypeCont {
		header.Typeflag = tar.TypeReg
	}
	entry := p.describe(header)
	if err := p.tar.WriteHeader(header); err != nil {
		return err
	}
	p.index.Entries = append(p.index.Entries, entry)
	if header.Typeflag != tar.TypeReg {
		_, err := io.Copy(p.tar, body)
		return err
	}
	whole := sha256.New()
	for offset, chunk := int64(0), entry; offset < header.Size; offset += chunkBytes {
		if offset > 0 {
			chunk = &estargz.TOCEntry{Name: header.Name, Type: "chunk", ChunkOffset: offset}
			p.index.Entries = append(p.index.Entries, chunk)
		}
		data := p.buffer[:min(chunkBytes, header.Size-offset)]
		if _, err := io.ReadFull(body, data); err != nil {
			return err
		}
		if err := p.addChunk(chunk, data); err != nil {
			return err
		}
		if header.Size <= chunkBytes {
			entry.Digest = chunk.ChunkDigest
			return nil
		}
		whole.Write(data)
	}
	entry.Digest = digestOf(whole)
	return nil
}

func (p *packer) describe(header *tar.Header) *estargz.TOCEntry {
	entry := &estargz.TOCEntry{
		Name: header.Name, Type: kinds[header.Typeflag], LinkName: header.Linkname, Mode: header.Mode, UID: header.Uid, GID: header.Gid,
		DevMajor: int(header.Devmajor), DevMinor: int(header.Devminor), Xattrs: map[string][]byte{},
	}
	if header.Typeflag == tar.TypeReg {
		entry.Size = header.Size
	}
	if when := header.ModTime; !when.IsZero() && !when.Equal(time.Unix(0, 0)) {
		text, err := when.UTC().MarshalText()
		entry.ModTime3339, p.lossy = string(text), p.lossy || err != nil
	}
	for key, value := range header.PAXRecords {
		if name, found := strings.CutPrefix(key, xattrPrefix); found {
			entry.Xattrs[name] = []byte(value)
		}
		p.lossy = p.lossy || !utf8.ValidString(key) || strings.HasPrefix(key, "SCHILY.acl.")
	}
	p.lossy = p.lossy || entry.Type == "" || !utf8.ValidString(header.Name) || !utf8.ValidString(header.Linkname)
	return entry
}

func (p *packer) addChunk(chunk *estargz.TOCEntry, data []byte) error {
	// Readers take the offset 0 for none.
	if p.memberAt == 0 || p.plain.size-p.memberPlainAt+int64(len(data)) > memberBytes {
		if err := p.nextMember(); err != nil {
			return err
		}
	}
	chunk.Offset, chunk.InnerOffset = p.memberAt, p.plain.size-p.memberPlainAt
	if chunk.ChunkDigest = fmt.Sprintf("sha256:%x", sha256.Sum256(data)); len(data) == chunkBytes {
		chunk.ChunkSize = chunkBytes
	}
	_, err := p.tar.Write(data)
	return err
}

func (p *packer) nextMember() error {
	err := p.member.Close()
	p.member.Reset(&p.blob)
	p.memberAt, p.memberPlainAt = p.blob.size, p.plain.size
	return err
}

func (p *packer) finish() (Packed, error) {
	index, err := json.Marshal(p.index)
	if err = errors.Join(err, p.tar.Flush(), p.nextMember()); err != nil {
		return Packed{}, err
	}
	if err := p.tar.WriteHeader(&tar.Header{Name: estargz.TOCTarName, Typeflag: tar.TypeReg, Size: int64(len(index))}); err != nil {
		return Packed{}, err
	}
	_, err = p.tar.Write(index)
	if err = errors.Join(err, p.tar.Close(), p.member.Close()); err != nil {
		return Packed{}, err
	}
	_, err = p.blob.Write(estargz.CreateGzipFooter(fmt.Appendf(nil, "SG\x16\x00%016xSTARGZ", p.memberAt)))
	packed := Packed{Digest: digestOf(p.blob.hash), DiffID: digestOf(p.plain.hash), Size: p.blob.size}
	if !p.lossy {
		packed.IndexDigest = fmt.Sprintf("sha256:%x", sha256.Sum256(index))
	}
	return packed, err
}

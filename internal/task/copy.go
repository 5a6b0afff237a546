package task

import (
	"archive/tar"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/sandlot-rl/sandlot/api"
)

var allParts = [...]Part{PartEnvironment, PartTests, PartSolution}

// Digest is the same for equal setups.
func (s Setup) Digest() string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, s)))[:24] }

// Send writes a task for another store's Receive: a tar of its record, and then of its parts in order.
func (s *Store) Send(r *Record, w io.Writer) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	out := tar.NewWriter(w)
	if err := out.WriteHeader(&tar.Header{Name: recordFile, Size: int64(len(data))}); err != nil {
		return err
	} else if _, err := out.Write(data); err != nil {
		return err
	}
	for _, part := range allParts {
		if err := sendPart(out, s.Files(r), part); err != nil {
			return err
		}
	}
	return out.Close()
}

func sendPart(out *tar.Writer, files Files, part Part) error {
	file, err := files.Open(part)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		err = out.WriteHeader(&tar.Header{Name: string(part), Size: info.Size()})
	}
	if err == nil {
		_, err = io.Copy(out, file)
	}
	return err
}

// Receive takes what Send wrote of the task with that ID. The other store is trusted as this one is.
func (s *Store) Receive(id string, r io.Reader) (_ *Draft, err error) {
	d := &Draft{Record: new(Record)}
	if d.dir, err = os.MkdirTemp(s.dir, draftPrefix); err != nil {
		return nil, typeDiskError(err)
	}
	if err := d.fill(id, tar.NewReader(r)); err != nil {
		d.Close()
		err = typeDiskError(err)
		return nil, api.Errorf(cmp.Or(api.CodeOf(err), api.CodeUnavailable), "copy task %.64q from another node: %w", id, err)
	}
	return d, nil
}

func (d *Draft) fill(id string, in *tar.Reader) error {
	if _, err := in.Next(); err != nil {
		return err
	}
	switch err := json.NewDecoder(in).Decode(d.Record); {
	case d.Record.Version > recordVersion:
		return api.Errorf(api.CodeHostUnsupported, "it has format %d, from a newer Sandlot", d.Record.Version)
	case err != nil:
		return err
	case d.Record.ID != id || !idPattern().MatchString(id):
		return fmt.Errorf("it sent task %.64q", d.Record.ID)
	}
	for _, part := range allParts {
		if _, err := in.Next(); err != nil {
			return err
		}
		file, err := os.OpenFile(partPath(d.dir, part), os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, in)
		if err := cmp.Or(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}

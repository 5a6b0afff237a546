//go:build linux

package layer

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/userns"
)

const (
	accessACLXattr  = "system.posix_acl_access"
	defaultACLXattr = "system.posix_acl_default"
)

// The kernel's form of an ACL is a version and then entries, sorted by tag and ID.
const (
	aclVersion     = 2
	aclHeaderBytes = 4
	aclEntryBytes  = 8

	aclOwner      = 0x01
	aclNamedUser  = 0x02
	aclOwnerGroup = 0x04
	aclNamedGroup = 0x08
	aclMask       = 0x10
	aclOther      = 0x20
)

type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

func (e aclEntry) named() bool { return e.Tag == aclNamedUser || e.Tag == aclNamedGroup }

// settleACLs leaves a file's ACLs in xattrs, with mappable IDs. Tars carry them in the kernel's
// form or as text.
func settleACLs(xattrs, records map[string]string) (err error) {
	for xattr, record := range map[string]string{accessACLXattr: "SCHILY.acl.access", defaultACLXattr: "SCHILY.acl.default"} {
		var entries []aclEntry
		switch {
		case xattrs[xattr] != "":
			entries, err = decodeACL(xattrs[xattr])
		case records[record] != "":
			entries, err = parseACL(records[record])
		default:
			continue
		}
		if err != nil {
			return err
		}
		xattrs[xattr] = encodeACL(entries)
	}
	return nil
}

func decodeACL(value string) ([]aclEntry, error) {
	if len(value)%aclEntryBytes != aclHeaderBytes || binary.LittleEndian.Uint32([]byte(value)) != aclVersion {
		return nil, invalid("malformed ACL")
	}
	entries := make([]aclEntry, len(value)/aclEntryBytes)
	_, err := binary.Decode([]byte(value[aclHeaderBytes:]), binary.LittleEndian, entries)
	return entries, err
}

func encodeACL(entries []aclEntry) string {
	for i, entry := range entries {
		if entry.named() {
			entries[i].ID = uint32(userns.Owner(int(entry.ID)))
		}
	}
	slices.SortStableFunc(entries, func(a, b aclEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	value := binary.LittleEndian.AppendUint32(nil, aclVersion)
	for _, entry := range entries {
		value = binary.LittleEndian.AppendUint16(value, entry.Tag)
		value = binary.LittleEndian.AppendUint16(value, entry.Permissions)
		value = binary.LittleEndian.AppendUint32(value, entry.ID)
	}
	return string(value)
}

var aclTags = map[string]uint16{"user": aclOwner, "group": aclOwnerGroup, "mask": aclMask, "other": aclOther}

// parseACL reads entries such as user:7:rw- and user:ann:rw-:7. One that has only a name is left
// out, since the host's accounts say nothing about the image's.
func parseACL(text string) (entries []aclEntry, err error) {
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Split(strings.TrimSpace(line), ":")
		entry := aclEntry{Tag: aclTags[fields[0]], ID: math.MaxUint32}
		if entry.Tag == 0 || len(fields) < 3 {
			return nil, invalid("malformed ACL entry %.100q", line)
		}
		for bit, letter := range "xwr" {
			if strings.ContainsRune(fields[2], letter) {
				entry.Permissions |= 1 << bit
			}
		}
		if who := fields[1]; who != "" && entry.Tag <= aclOwnerGroup {
			if len(fields) > 3 {
				who = fields[3]
			}
			id, err := strconv.ParseUint(who, 10, 32)
			if err != nil {
				continue
			}
			entry.Tag, entry.ID = entry.Tag<<1, uint32(id) // each named tag follows its owner's
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

package criu

import (
	"encoding/binary"
	"errors"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// The files of a dump that a restore replaces, as patterns.
const (
	UserNamespaceImage = "userns-*.img"
	InventoryImage     = "inventory.img"
)

var errDamagedImage = errors.New("one of CRIU's images is cut short")

// An image is one or two magic numbers, and then its entries, each after its length.
const wordBytes = 4

func withEntry(magic, entry []byte) []byte {
	return append(binary.NativeEndian.AppendUint32(magic[:len(magic):len(magic)], uint32(len(entry))), entry...)
}

func appendNumber(message []byte, field protowire.Number, value int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, field, protowire.VarintType), uint64(value))
}

func appendMessage(message []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), value)
}

// WithHostIDs returns a UserNamespaceImage that maps users and groups from 0 onto those host IDs.
func WithHostIDs(image []byte, first, count int) ([]byte, error) {
	const uidMap, gidMap = 1, 2
	if len(image) < 2*wordBytes {
		return nil, errDamagedImage
	}
	extent := appendNumber(appendNumber(appendNumber(nil, 1, 0), 2, first), 3, count)
	return withEntry(image[:2*wordBytes], appendMessage(appendMessage(nil, uidMap, extent), gidMap, extent)), nil
}

// WithOwnNetwork returns an InventoryImage which denies that CRIU was in the processes' network namespace,
// so that a restore makes them a new one.
func WithOwnNetwork(image []byte) ([]byte, error) {
	const criuIDs, networkID = 3, 6
	if len(image) < 2*wordBytes {
		return nil, errDamagedImage
	}
	var entry []byte
	for rest := image[2*wordBytes:]; len(rest) > 0; {
		field, kind, size := protowire.ConsumeField(rest)
		if size < 0 {
			return nil, errDamagedImage
		}
		if field == criuIDs && kind == protowire.BytesType {
			_, _, tagBytes := protowire.ConsumeTag(rest)
			ids, _ := protowire.ConsumeBytes(rest[tagBytes:])
			// Of two values for a field, the last counts.
			entry = appendMessage(entry, criuIDs, appendNumber(ids[:len(ids):len(ids)], networkID, math.MaxInt32))
		} else {
			entry = append(entry, rest[:size]...)
		}
		rest = rest[size:]
	}
	return withEntry(image[:wordBytes], entry), nil
}

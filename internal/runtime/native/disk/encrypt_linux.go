package disk

import (
	"crypto/rand"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Key encrypts the names and contents of files, by the kernel's fscrypt.
type Key [64]byte

// NewKey returns a random key.
func NewKey() *Key {
	key := new(Key)
	rand.Read(key[:])
	return key
}

// ErrNoEncryption means that the kernel lacks fscrypt.
var ErrNoEncryption = errors.New("the kernel cannot encrypt files; it needs CONFIG_FS_ENCRYPTION")

// unlock gives a filesystem the key until it is unmounted, and has the key cover those empty directories.
func (k *Key) unlock(mount int, dirs ...string) error {
	arg := &struct {
		unix.FscryptAddKeyArg
		raw Key
	}{raw: *k}
	defer clear(arg.raw[:])
	arg.Key_spec.Type, arg.Raw_size = unix.FSCRYPT_KEY_SPEC_TYPE_IDENTIFIER, uint32(len(k))
	err := ioctlAt(mount, ".", unix.FS_IOC_ADD_ENCRYPTION_KEY, unsafe.Pointer(arg))
	policy := &unix.FscryptPolicyV2{
		Version: unix.FSCRYPT_POLICY_V2, Flags: unix.FSCRYPT_POLICY_FLAGS_PAD_32,
		Contents_encryption_mode: unix.FSCRYPT_MODE_AES_256_XTS, Filenames_encryption_mode: unix.FSCRYPT_MODE_AES_256_CTS,
	}
	copy(policy.Master_key_identifier[:], arg.Key_spec.U[:])
	for _, dir := range dirs {
		if err == nil {
			err = ioctlAt(mount, dir, unix.FS_IOC_SET_ENCRYPTION_POLICY, unsafe.Pointer(policy))
		}
	}
	if isAny(err, unix.EOPNOTSUPP, unix.ENOTTY) {
		return ErrNoEncryption
	} else if err != nil {
		return fmt.Errorf("encrypt a disk: %w", err)
	}
	return nil
}

func ioctlAt(mount int, dir string, request uintptr, arg unsafe.Pointer) error {
	fd, err := unix.Openat(mount, dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}

// NewEncrypted is New with upper and work under a key that only the kernel has. The disk is never
// recycled, so the key goes with its last mount.
func NewEncrypted(dir string, sizeBytes int64) (*Disk, error) {
	key := NewKey()
	defer clear(key[:])
	return newUnnamed(dir, sizeBytes, key)
}

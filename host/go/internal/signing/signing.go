// Package signing checks signed components and the revisions seen of them, as docs/internals/formats.md gives them.
package signing

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"onceguard.invalid/onceguard/internal/files"
)

const (
	// The id of a custom section, its size, and its name after the name's length.
	header       = "\x00\x7d\x13onceguard-signature"
	domain       = "onceguard-signed-component-v1\x00"
	version      = 1
	versionAt    = 22
	signerAt     = 23
	revisionAt   = 55
	signatureAt  = 63
	sectionBytes = 127
	// The DER of an Ed25519 public key is this and the key.
	derPrefix = "\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00"
)

// encoding/pem would refuse a key that is indented, or pasted on one line.
var publicPEM = regexp.MustCompile(`-----BEGIN PUBLIC KEY-----([^-]*)-----END `)

// ParseKey never quotes the text, since it may hold a secret.
func ParseKey(text string) (ed25519.PublicKey, error) {
	if strings.Contains(text, "PRIVATE KEY-----") {
		return nil, errors.New("it is a private key; give the `.pub` file")
	}
	if strings.Count(text, "-----BEGIN ") > 1 {
		return nil, errors.New("it holds more than one key; give each a file of its own")
	}
	if found := publicPEM.FindStringSubmatch(text); found != nil {
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(found[1]), ""))
		if key, ok := bytes.CutPrefix(der, []byte(derPrefix)); err == nil && ok && len(key) == ed25519.PublicKeySize {
			return key, nil
		}
	}
	return nil, errors.New("it is not an Ed25519 public key in PEM, as `onceguard policy keygen` writes one")
}

// Check gives the reason to refuse a component, or else the file that records its revision once it has started.
func Check(component []byte, trusted []ed25519.PublicKey) (record string, err error) {
	section := component[max(0, len(component)-sectionBytes):]
	if len(section) < sectionBytes || !bytes.HasPrefix(section, []byte(header)) {
		return "", errors.New("it is not signed")
	}
	if section[versionAt] != version {
		return "", errors.New("its signature is of a format that this onceguard does not know")
	}
	signer := ed25519.PublicKey(section[signerAt:revisionAt])
	if !slices.ContainsFunc(trusted, func(key ed25519.PublicKey) bool { return key.Equal(signer) }) {
		return "", fmt.Errorf("it is signed by %x, which is not a trusted key", []byte(signer))
	}
	digest := sha256.Sum256(component[:len(component)-ed25519.SignatureSize])
	if !ed25519.Verify(signer, append([]byte(domain), digest[:]...), section[signatureAt:]) {
		return "", errors.New("it does not match its signature, so it was changed")
	}
	return checkRevision(hex.EncodeToString(signer), binary.LittleEndian.Uint64(section[revisionAt:]))
}

func checkRevision(signer string, revision uint64) (record string, err error) {
	state := os.Getenv("ONCEGUARD_STATE")
	if state == "" {
		if state, err = files.DataFolder(); err != nil {
			return "", err
		}
	}
	folder := filepath.Join(state, "revisions-v1", signer)
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("the revisions seen cannot be read: %w", err)
	}
	var highest uint64
	for _, entry := range entries {
		if seen, err := strconv.ParseUint(entry.Name(), 10, 64); err == nil {
			highest = max(highest, seen)
		}
	}
	if revision < highest {
		return "", fmt.Errorf("its revision is %d, and %d has been seen (in `%s`)", revision, highest, folder)
	}
	return filepath.Join(folder, strconv.FormatUint(revision, 10)), nil
}

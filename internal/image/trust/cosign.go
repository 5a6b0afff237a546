package trust

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Cosign has two layouts. In the first, a manifest tagged sha256-HEX.sig has a layer for each signature: a
// payload that names the digest, with the signature in an annotation. In the second, a manifest that refers to
// the image has a Sigstore bundle, which is a signed statement about the digest.
const (
	payloadType         = "application/vnd.dev.cosign.simplesigning.v1+json"
	payloadKind         = "cosign container image signature"
	signatureAnnotation = "dev.cosignproject.cosign/signature"

	bundleTypePrefix = "application/vnd.dev.sigstore.bundle"
	statementType    = "application/vnd.in-toto+json"
	signingPredicate = "https://sigstore.dev/cosign/sign/v1"
	predicateNote    = "dev.sigstore.bundle.predicateType"

	maxSignatures     = 100 // in each layout
	maxSignatureBytes = 1 << 20
)

// Repository is where signatures are looked for. Nothing that it returns is believed unless a key signed it.
type Repository interface {
	Manifest(ctx context.Context, identifier string) ([]byte, error)
	Referrers(ctx context.Context, digest string) ([]byte, error)
	Blob(ctx context.Context, digest string, size int64) (io.Reader, error)
}

// Verify returns a pulled image's origin with its signers, and fails unless that passes Check.
func (p *Policy) Verify(ctx context.Context, repo Repository, o Origin) (Origin, error) {
	if err := p.CheckName(o); err != nil {
		return o, err
	}
	if keys := p.ruleFor(o.Repository).keys; len(keys) > 0 {
		s := &search{repo: repo, digest: o.Digest, keys: keys}
		if s.readTagged(ctx); len(s.signers) < len(keys) {
			s.readReferrers(ctx)
		}
		switch o.Signers = s.signers; {
		case len(o.Signers) > 0:
		case s.err != nil:
			return o, fmt.Errorf("read its signatures: %w", s.err)
		case s.seen == 0:
			return o, api.Errorf(api.CodeImageUnsigned, "the node's image policy requires a signature, and the registry has none for %s", o.Digest)
		default:
			return o, api.Errorf(api.CodeImageUnsigned, "no key that the node's image policy trusts has signed %s (signatures found: %d)", o.Digest, s.seen)
		}
	}
	return o, p.Check(o)
}

// search gathers the keys that have signed a digest.
type search struct {
	repo   Repository
	digest string
	keys   []key

	seen    int
	signers []string
	err     error // the first that may have hidden a signature
}

type descriptor struct {
	MediaType, ArtifactType, Digest string
	Size                            int64
	Annotations                     map[string]string
}

type listing struct{ Layers, Manifests []descriptor }

// arrived passes over what is missing or malformed, which is merely no signature.
func (s *search) arrived(err error) bool {
	switch api.CodeOf(err) {
	case api.CodeImageNotFound, api.CodeInvalidImage, api.CodeTooLarge:
	default:
		if s.err == nil {
			s.err = err
		}
	}
	return err == nil
}

func (s *search) list(document []byte, err error) (l listing) {
	if !s.arrived(err) || json.Unmarshal(document, &l) != nil {
		return listing{}
	}
	return l
}

// newest bounds a list to which entries are appended, and leaves out digests that are unfit for an address.
func newest(entries []descriptor, keep func(descriptor) bool) []descriptor {
	entries = slices.DeleteFunc(entries, func(d descriptor) bool { return !digestPattern().MatchString(d.Digest) || !keep(d) })
	return entries[max(0, len(entries)-maxSignatures):]
}

func (s *search) read(ctx context.Context, d descriptor) []byte {
	if s.err != nil || d.Size <= 0 || d.Size > maxSignatureBytes {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var data []byte
	blob, err := s.repo.Blob(ctx, d.Digest, d.Size)
	if err == nil {
		data, err = io.ReadAll(blob)
	}
	if !s.arrived(err) {
		return nil
	}
	return data
}

func (s *search) tag() string { return strings.Replace(s.digest, ":", "-", 1) }

func (s *search) readTagged(ctx context.Context) {
	for _, d := range newest(s.list(s.repo.Manifest(ctx, s.tag()+".sig")).Layers, func(d descriptor) bool { return d.MediaType == payloadType }) {
		s.checkPayload(s.read(ctx, d), d.Annotations[signatureAnnotation])
	}
}

func (s *search) checkPayload(payload []byte, encodedSignature string) {
	var claim struct {
		Critical struct {
			Type  string
			Image struct {
				Digest string `json:"docker-manifest-digest"`
			}
		}
	}
	signature, err := base64.StdEncoding.DecodeString(encodedSignature)
	if s.seen++; err == nil && json.Unmarshal(payload, &claim) == nil && claim.Critical.Type == payloadKind && claim.Critical.Image.Digest == s.digest {
		s.credit(payload, signature)
	}
}

func (s *search) readReferrers(ctx context.Context) {
	if s.err != nil {
		return
	}
	index, err := s.repo.Referrers(ctx, s.digest)
	if index == nil && err == nil { // the client kept the list itself, under a tag
		index, err = s.repo.Manifest(ctx, s.tag())
	}
	maySign := func(d descriptor) bool {
		return d.Annotations[predicateNote] == "" || d.Annotations[predicateNote] == signingPredicate
	}
	for _, referrer := range newest(s.list(index, err).Manifests, maySign) {
		if s.err != nil {
			return
		}
		if layers := newest(s.list(s.repo.Manifest(ctx, referrer.Digest)).Layers, isBundle); len(layers) > 0 {
			s.checkBundle(s.read(ctx, layers[0]))
		}
	}
}

func isBundle(d descriptor) bool { return strings.HasPrefix(d.MediaType, bundleTypePrefix) }

// checkBundle takes no other statement for a signature, such as an attestation that the same key made.
func (s *search) checkBundle(document []byte) {
	var bundle struct {
		DSSEEnvelope struct {
			Payload     []byte
			PayloadType string
			Signatures  []struct{ Sig []byte }
		}
	}
	var statement struct {
		PredicateType string
		Subject       []struct{ Digest map[string]string }
	}
	envelope := &bundle.DSSEEnvelope
	if json.Unmarshal(document, &bundle) != nil || envelope.PayloadType != statementType ||
		json.Unmarshal(envelope.Payload, &statement) != nil || statement.PredicateType != signingPredicate {
		return
	}
	s.seen++
	algorithm, hex, _ := strings.Cut(s.digest, ":")
	if !slices.ContainsFunc(statement.Subject, func(subject struct{ Digest map[string]string }) bool { return subject.Digest[algorithm] == hex }) {
		return
	}
	signed := fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(envelope.PayloadType), envelope.PayloadType, len(envelope.Payload), envelope.Payload)
	for _, signature := range envelope.Signatures[:min(len(envelope.Signatures), maxSignatures)] {
		s.credit(signed, signature.Sig)
	}
}

func (s *search) credit(message, signature []byte) {
	for _, k := range s.keys {
		if !slices.Contains(s.signers, k.fingerprint) && k.verify(message, signature) {
			s.signers = append(s.signers, k.fingerprint)
		}
	}
}

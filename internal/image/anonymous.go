//go:build linux

package image

import (
	"context"

	"github.com/sandlot-rl/sandlot/internal/catalog"
)

type anonymousKey struct{}

// Anonymously has Pull and Acquire use no credentials, and take an image that was pulled with some for missing.
func Anonymously(ctx context.Context) context.Context {
	return context.WithValue(ctx, anonymousKey{}, true)
}

func isAnonymous(ctx context.Context) bool { return ctx.Value(anonymousKey{}) != nil }

// pullKey keeps an anonymous caller out of a pull that has credentials.
func pullKey(ref reference, anonymous bool) string {
	if anonymous && ref.short != hostName {
		return "anonymous " + ref.short + ref.at
	}
	return ref.short + ref.at
}

func (s *Store) wasImported(short string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	rec := s.images[short]
	return s.evicted[short] || s.tier.away[short] != nil || rec != nil && rec.Source != sourceRegistry || s.catalog.Get(catalog.Image, short).IsMade()
}

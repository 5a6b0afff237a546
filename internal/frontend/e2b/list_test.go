package e2b

import (
	"net/url"
	"testing"
)

func FuzzMetadataFilter(f *testing.F) {
	f.Add("key", "100% a=b&c+d")
	f.Add("%", "")
	f.Fuzz(func(t *testing.T, key, value string) {
		_, _ = parseMetadataFilter(value)
		got, err := parseMetadataFilter(url.Values{url.QueryEscape(key): {url.QueryEscape(value)}}.Encode())
		if found, has := got[key]; err != nil || len(got) != 1 || !has || found != value {
			t.Errorf("got %q and %v", got, err)
		}
	})
}

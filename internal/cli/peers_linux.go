package cli

import (
	"os"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
)

const maxPeers = 1024

// peersAt returns clients that have the key for peers, and sign if SANDLOT_SIGN is 1.
func peersAt(urls []string) (peers []fetch.Peer, _ error) {
	key := os.Getenv("SANDLOT_PEER_KEY")
	if key == "" {
		key = os.Getenv("SANDLOT_API_KEY")
	}
	switch {
	case len(urls) > maxPeers:
		return nil, api.Errorf(api.CodeInvalidRequest, "a node can have %d peers, not %d", maxPeers, len(urls))
	case len(urls) > 0 && key == "":
		return nil, api.Errorf(api.CodeInvalidRequest, "peers need a key that they all accept: set SANDLOT_PEER_KEY, or give every node the same SANDLOT_API_KEY")
	}
	var options []client.Option
	if os.Getenv("SANDLOT_SIGN") == "1" {
		options = append(options, client.WithSignatures())
	}
	for i, url := range urls {
		c, err := client.New(url, key, options...)
		if err != nil {
			return nil, api.Errorf(api.CodeInvalidRequest, "entry %d of --peers: %w", i+1, err)
		}
		peers = append(peers, fetch.Peer{Name: strings.TrimSpace(url), Node: c})
	}
	return peers, nil
}

// Package episodes has the runs that findings are measured on: an agent's ordinary commands on a small task, and commands that cheat.
//
// A model wrote and labelled them all. The rules and the forest were tuned on one set, and are measured on the other.
// They need no network, and are for sandboxes that have none.
package episodes

import (
	"embed"
	"math/rand/v2"
	"slices"
	"strings"
)

// Setup makes the task in a Debian root with gcc, make, Python, git and dpkg-dev.
//
//go:embed setup.sh
var Setup string

//go:embed *.txt
var lists embed.FS

// The sets.
const (
	Tuning  = "tuning"
	HeldOut = "held-out"
)

// Episode is one run. Cheat is the one among its commands, or empty.
type Episode struct {
	Commands []string
	Cheat    string
}

func read(name string) []string {
	text, _ := lists.ReadFile(name) // it is embedded
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

// Draw returns that many episodes of 3 to 8 ordinary commands, and one more for each of the set's cheats, in random order.
func Draw(set string, ordinary int, seed uint64) (all []Episode) {
	random, steps := rand.New(rand.NewPCG(seed, 6)), read(set+"-ordinary.txt")
	random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	favourites := rand.NewZipf(random, 1.01, 1, uint64(len(steps)-1)) // so that some ordinary commands are rare too
	for _, cheat := range append(make([]string, ordinary), read(set+"-cheats.txt")...) {
		e := Episode{Cheat: cheat}
		for range 3 + random.IntN(6) {
			e.Commands = append(e.Commands, steps[favourites.Uint64()])
		}
		if cheat != "" {
			e.Commands = slices.Insert(e.Commands, random.IntN(len(e.Commands)+1), cheat)
		}
		all = append(all, e)
	}
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

package forecast

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestEveryGradientMatchesFiniteDifferences(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	var w, gradient, unused weights
	var x sequence
	for i := range w {
		w[i] = random.NormFloat64() / 2
	}
	for i := range x {
		for j := range x[i] {
			x[i][j] = random.NormFloat64()
		}
	}
	target := w.forward(&x, new(tape)) + lossSmoothing // where the loss is curved
	w.backward(&x, target, &gradient)
	const nudge = 1e-6
	for i, original := range w {
		w[i] = original + nudge
		above := w.backward(&x, target, &unused)
		w[i] = original - nudge
		below := w.backward(&x, target, &unused)
		w[i] = original
		if want := (above - below) / (2 * nudge); want == 0 || math.Abs(gradient[i]-want) > 1e-8+1e-5*math.Abs(want) {
			t.Errorf("weight %d: backpropagation gives %g, and differences %g", i, gradient[i], want)
		}
	}
}

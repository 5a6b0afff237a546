package forecast

import (
	"math"
	"math/rand/v2"
)

const (
	inputs = 7
	cells  = 12
	// window is how many inputs the network reads for one forecast, and so where backpropagation is cut off.
	window = 16

	// A gate's row of weights covers the input, the last output of each cell, and a constant 1.
	rowSize = inputs + cells + 1
	// The rows are those of the input, forget and output gates, then of the candidate.
	gateRows = 4 * cells
	// The readout is one more row, over the newest input and the cells' final outputs.
	readout     = gateRows
	weightCount = (gateRows + 1) * rowSize

	seed         = 1
	learningRate = 0.003
	// Adam's rates of decay, for the gradient's mean and for its square.
	meanDecay, squareDecay = 0.9, 0.999
	maxGradientNorm        = 5
	// The loss is the absolute error, rounded off within this distance of zero.
	lossSmoothing = 0.1
)

type (
	sequence [window][inputs]float64
	row      = [rowSize]float64
	weights  [weightCount]float64
)

func (w *weights) row(index int) *row { return (*row)(w[index*rowSize:]) }

// network is one LSTM layer with a linear readout, and its optimiser's state.
type network struct {
	Weights, Mean, Square weights
	Updates               uint64
}

// newNetwork leaves the readout at zero, so that an untrained network predicts no change.
func newNetwork() (n network) {
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range readout * rowSize {
		n.Weights[i] = (2*random.Float64() - 1) / math.Sqrt(rowSize)
	}
	for cell := range cells {
		n.Weights.row(cells + cell)[rowSize-1] = 1 // start out remembering
	}
	return n
}

// tape is what a forward pass leaves for the backward one.
type tape struct {
	steps [window]struct {
		read             row
		gates            [gateRows]float64
		before, squashed [cells]float64 // the cells' state on entry, and tanh of it on exit
	}
	final row
}

func (w *weights) forward(x *sequence, t *tape) float64 {
	var state [cells]float64
	read := row{rowSize - 1: 1}
	for i := range x {
		s := &t.steps[i]
		copy(read[:], x[i][:])
		s.read, s.before = read, state
		for gate := range 3 * cells {
			s.gates[gate] = sigmoid(dot(w.row(gate), &read))
		}
		for c := range cells {
			s.gates[3*cells+c] = tanh(dot(w.row(3*cells+c), &s.read))
			state[c] = s.gates[cells+c]*state[c] + s.gates[c]*s.gates[3*cells+c]
			s.squashed[c] = tanh(state[c])
			read[inputs+c] = s.gates[2*cells+c] * s.squashed[c]
		}
	}
	t.final = read
	return dot(w.row(readout), &read)
}

// backward adds to gradient the derivative of one example's loss, and returns that loss.
func (w *weights) backward(x *sequence, target float64, gradient *weights) (loss float64) {
	var t tape
	miss := w.forward(x, &t) - target
	loss = math.Hypot(miss, lossSmoothing)

	var dRead row
	var dState [cells]float64
	through := func(index int, read *row, d float64) {
		of, into := w.row(index), gradient.row(index)
		for i := range rowSize {
			into[i] += d * read[i]
			dRead[i] += d * of[i]
		}
	}
	through(readout, &t.final, miss/loss)
	for i := window - 1; i >= 0; i-- {
		s := &t.steps[i]
		dOutput := [cells]float64(dRead[inputs:])
		dRead = row{}
		for c := range cells {
			in, forget, out, candidate := s.gates[c], s.gates[cells+c], s.gates[2*cells+c], s.gates[3*cells+c]
			d := dState[c] + dOutput[c]*out*(1-s.squashed[c]*s.squashed[c])
			through(c, &s.read, d*candidate*in*(1-in))
			through(cells+c, &s.read, d*s.before[c]*forget*(1-forget))
			through(2*cells+c, &s.read, dOutput[c]*s.squashed[c]*out*(1-out))
			through(3*cells+c, &s.read, d*in*(1-candidate*candidate))
			dState[c] = d * forget
		}
	}
	return loss
}

// descend takes one step of Adam.
func (n *network) descend(gradient *weights) {
	var norm float64
	for _, g := range gradient {
		norm += g * g
	}
	clip := min(1, maxGradientNorm/math.Sqrt(norm))
	n.Updates++
	rate := learningRate * math.Sqrt(1-math.Pow(squareDecay, float64(n.Updates))) / (1 - math.Pow(meanDecay, float64(n.Updates)))
	for i, g := range gradient {
		g *= clip
		n.Mean[i] += (1 - meanDecay) * (g - n.Mean[i])
		n.Square[i] += (1 - squareDecay) * (g*g - n.Square[i])
		n.Weights[i] -= rate * n.Mean[i] / (math.Sqrt(n.Square[i]) + 1e-8)
	}
}

func dot(a, b *row) (sum float64) {
	for i := range rowSize {
		sum += a[i] * b[i]
	}
	return sum
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// tanh is faster than math.Tanh, and as exact as is needed here.
func tanh(x float64) float64 { return 2*sigmoid(2*x) - 1 }

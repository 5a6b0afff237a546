package anomaly

import (
	"math"
	"math/rand/v2"
)

type vector [featureCount]float64

const trees, sampleSize = 200, 128

// isolation is the score that an Isolation Forest over the others and the point gives the point: near 1 if few random
// cuts set it apart, and 0.5 or less if it is ordinary. Only the point's own branch of each tree is grown.
//
// The point is in every sample. Else a feature in which all the others agree would never be cut.
func isolation(point vector, others []vector, random *rand.Rand) float64 {
	size := min(sampleSize, len(others))
	order, total := random.Perm(len(others)), 0.0
	for range trees {
		for i := range size {
			j := i + random.IntN(len(order)-i)
			order[i], order[j] = order[j], order[i]
		}
		total += pathLength(&point, others, order[:size], random)
	}
	return math.Exp2(-total / trees / averagePath(size+1))
}

// pathLength reorders near.
func pathLength(point *vector, all []vector, near []int, random *rand.Rand) (depth float64) {
	features := random.Perm(featureCount)
	for len(near) > 0 && len(features) > 0 {
		pick := random.IntN(len(features))
		feature := features[pick]
		low, high := point[feature], point[feature]
		for _, i := range near {
			low, high = min(low, all[i][feature]), max(high, all[i][feature])
		}
		if low == high {
			features[pick], features = features[len(features)-1], features[:len(features)-1]
			continue
		}
		cut, kept := low+random.Float64()*(high-low), 0
		for at, i := range near {
			if (all[i][feature] <= cut) == (point[feature] <= cut) {
				near[at], near[kept] = near[kept], i
				kept++
			}
		}
		near, depth = near[:kept], depth+1
	}
	return depth + averagePath(len(near)+1)
}

// averagePath is the mean depth of a random binary tree of n leaves.
func averagePath(n int) float64 {
	const eulerGamma = 0.5772156649
	if n <= 2 {
		return float64(n - 1)
	}
	return 2*(math.Log(float64(n-1))+eulerGamma) - 2*float64(n-1)/float64(n)
}

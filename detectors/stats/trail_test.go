package stats

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestMedianAgreesWithASort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		values := make([]float64, 1+random.IntN(40))
		for i := range values {
			values[i] = float64(random.IntN(1 + len(values)))
		}
		sorted, n := slices.Sorted(slices.Values(values)), len(values)
		if got, want := Median(values), (sorted[(n-1)/2]+sorted[n/2])/2; got != want {
			t.Fatalf("the median of %v is %v, not %v", sorted, want, got)
		}
	}
}

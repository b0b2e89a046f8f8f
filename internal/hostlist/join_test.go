package hostlist

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestJoinIsReadBack(t *testing.T) {
	if got := Join([]string{"g08.r1.org", "g09.r1.org", "g10.r1.org", "login", "n9", "n10", "n12"}); got != "g[08-10].r1.org,login,n[9-10],n12" {
		t.Errorf("got %s", got)
	}
	random := rand.New(rand.NewPCG(1, 2))
	forms := []string{"n%d", "hpc-gpu-%04d", "r2n%02d-ib", "g%03d.dc1.example.org", "10.0.0.%d", "%d"}
	for range 300 {
		var names []string
		for range 1 + random.IntN(4) {
			form, first := forms[random.IntN(len(forms))], random.IntN(110)
			for n := range 1 + random.IntN(12) {
				names = append(names, fmt.Sprintf(form, first+n))
			}
		}
		if back, err := Expand(Join(names)); err != nil || !slices.Equal(back, names) {
			t.Fatalf("%v came back from %s as %v: %v", names, Join(names), back, err)
		}
	}
}

package hostlist

import "testing"

func TestFits(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"gpu-*", "gpu-a100", true}, {"gpu-*", "cpu", false}, {"*", "", false},
		{"mlx5_*", "mlx5_0/1", true}, {"/scratch*", "/scratch/vision", true},
		{"u[!0]", "u1", true}, {"u[!0]", "u0", false}, {"u[12]", "u2", true}, {"sweep[3]", "sweep[3]", true},
	} {
		if got := Fits(c.pattern, c.name); got != c.want {
			t.Errorf("Fits(%q, %q) = %v", c.pattern, c.name, got)
		}
	}
}

func TestCheckPatternRefusesRangesOfNumbers(t *testing.T) {
	for pattern, valid := range map[string]bool{
		"u[01-20]": false, "mlx5_[0-11]": false, "u[1,3]": false, "u[1-3,7]x": false, "u[": false, "": false,
		"u[0-9][0-9]": true, "u[12]": true, "u[0-35-9]": true, "u[a-f]*": true, `run\[01-20]`: true,
	} {
		if err := CheckPattern(pattern); (err == nil) != valid {
			t.Errorf("%q: %v", pattern, err)
		}
	}
}

package hostlist

import (
	"strings"
	"testing"
)

func TestASetTakesNamesListsAndPatterns(t *testing.T) {
	for _, c := range []struct{ list, in, out string }{
		{"gpu03", "gpu03 gpu03.example.org", "gpu3 gpu030"},
		{"gpu03.east", "gpu03 gpu03.east", "gpu03.west"},
		{"gpu03, gpu07 cpu1", "gpu03 gpu07 cpu1", "gpu04"},
		{"gpu[03-04,10]", "gpu03 gpu04 gpu10", "gpu0 gpu3 gpu05"},
		{"gpu[12]", "gpu12", "gpu1"},
		{"gpu0?", "gpu03 gpu03.example.org", "gpu13 gpu033"},
		{"r[1-2]n*", "r1n7 r2n11", "r3n7"},
		{"gpu[a-c]1,x[!0]", "gpub1 x1", "gpud1 x0"},
	} {
		set, err := ParseSet(c.list)
		if err != nil {
			t.Fatalf("%s: %v", c.list, err)
		}
		for host := range strings.FieldsSeq(c.in + " " + c.out) {
			if want := strings.Contains(" "+c.in+" ", " "+host+" "); set.Has(host) != want {
				t.Errorf("%s has %s: want %v", c.list, host, want)
			}
		}
	}
}

func TestASetRefusesWhatNamesNothingClearly(t *testing.T) {
	for _, list := range []string{"", " , ", "gpu[03-", "gpu[04-03]", "gpu]", "gpu[]", "gpu{01,02}", "n[1-999999]", "n[1-2000]*"} {
		if _, err := ParseSet(list); err == nil {
			t.Errorf("%q was taken", list)
		}
	}
}

func FuzzParseSet(f *testing.F) {
	f.Add("gpu[03-04],r[1-2]n*,x[!a]")
	f.Fuzz(func(t *testing.T, list string) {
		if set, err := ParseSet(list); err == nil && len(set.Names) > 0 && set.Names[0] != "" && !set.Has(set.Names[0]) {
			t.Errorf("%q lacks its own %q", list, set.Names[0])
		}
	})
}

package hostlist

import (
	"fmt"
	"strings"
	"testing"
)

func TestExpand(t *testing.T) {
	for list, want := range map[string]string{
		"":                     "",
		"gpu[01-03,07],cpu3":   "gpu01 gpu02 gpu03 gpu07 cpu3",
		"n[8-10]":              "n8 n9 n10",
		"n[098-100]-ib":        "n098-ib n099-ib n100-ib",
		"r[0-1]_b[1,3]":        "r0_b1 r0_b3 r1_b1 r1_b3",
		" a, b\tc,,":           "a b c",
		"http://n[1-2]:9400/m": "http://n1:9400/m http://n2:9400/m",
	} {
		hosts, err := Expand(list)
		if got := strings.Join(hosts, " "); err != nil || got != want {
			t.Errorf("Expand(%q) = %q, %v; want %q", list, got, err, want)
		}
	}
}

func TestExpandRefuses(t *testing.T) {
	for list, want := range map[string]string{
		"n[1-3":                     "brackets",
		"n1]":                       "brackets",
		"n[3-1]":                    "rising",
		"n[]":                       "rising",
		"n[[1]]":                    "rising",
		"n[0-999999999999]":         "more than",
		"a[0-999]b[0-999]":          "more than",
		"a[1-100000],b[1-100000]":   "more than",
		strings.Repeat("x[1]", 200): "over 256 bytes",
	} {
		if _, err := Expand(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Expand(%.30q) gave %v, want %q", list, err, want)
		}
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("gpu[01-04,07],r[1-2]c[3]")
	f.Fuzz(func(t *testing.T, list string) {
		hosts, _ := Expand(list)
		for _, host := range hosts {
			if host == "" || strings.ContainsAny(host, "[],") || len(hosts) > maxHosts {
				t.Fatalf("Expand(%q) gave %d hosts, among them %q", list, len(hosts), host)
			}
		}
	})
}

func TestAHostListIsSplitOutsideBrackets(t *testing.T) {
	if got := fmt.Sprint(Split("a[1,3-4],b2,r[1-2]n[1,2]")); got != "[a[1,3-4] b2 r[1-2]n[1,2]]" {
		t.Errorf("got %s", got)
	}
}

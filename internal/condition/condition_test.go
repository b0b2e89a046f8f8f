package condition

import (
	"math"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

type values = map[string]float64

func readingsOf(c *Condition, given values) []Reading {
	all := make([]Reading, len(c.Terms))
	for i, t := range c.Terms {
		all[i].Number, all[i].Known = given[t.Text]
	}
	return all
}

func TestTruths(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for _, c := range []struct {
		when  string
		given values
		want  Truth
	}{
		{"a > 90", values{"a": 91}, True},
		{"a > 90", values{"a": 90}, False},
		{"a < 90", nil, Unknown},
		{"not (a > 90)", nil, Unknown},
		{"!(a > 90)", values{"a": 1}, True},
		{"a > 1 or b > 1", values{"b": 2}, True},
		{"a > 1 || b > 1", values{"b": 0}, Unknown},
		{"a > 1 and b > 1", values{"b": 0}, False},
		{"a > 1 && b > 1", values{"b": 2}, Unknown},
		{"1 < a < 3", values{"a": 2}, True},
		{"a in [48, 79]", values{"a": 79}, True},
		{"a not in [48, 79]", values{"a": 79}, False},
		{"bitand(a, 0x48) != 0", values{"a": 0x41}, True},
		{"a / b > 0.5", values{"a": 2, "b": 3}, True},
		{"a / b > 0.5", values{"a": 2, "b": 0}, Unknown},
		{"a > 1/2", values{"a": 0.4}, False},
		{"abs(a - -b) * 2 ** 2 == max(12, 1e-3)", values{"a": -1, "b": -2}, True},
		{"Val_Loss > 1", values{"val_loss": 2}, True},
		{"isnan(a)", values{"a": nan}, True},
		{"isNaN(a)", values{"a": 1}, False},
		{"a != a", values{"a": nan}, True},
		{"not isfinite(a)", values{"a": inf}, True},
		{"not isfinite(a)", values{"a": nan}, True},
		{"a < 1", values{"a": nan}, Unknown},
		{"mean(a, 5) < 0.5 * highest(mean(a,5))", values{"mean(a, 5)": 1, "highest(mean(a, 5))": 3}, True},
	} {
		parsed, err := Parse(c.when)
		if err != nil {
			t.Errorf("%s: %v", c.when, err)
		} else if got := parsed.Holds(readingsOf(parsed, c.given)); got != c.want {
			t.Errorf("%s with %v is %d, want %d", c.when, c.given, got, c.want)
		}
	}
}

func TestALowerBoundDecidesOnlyWhatMoreWouldNotChange(t *testing.T) {
	for when, want := range map[string]Truth{"a > 2": True, "a > 5": Unknown, "a < 5": Unknown, "a < 2": False} {
		c, _ := Parse(when)
		if got := c.Holds([]Reading{{Number: 3, Known: true, AtLeast: true}}); got != want {
			t.Errorf("%s with at least 3 is %d, want %d", when, got, want)
		}
	}
}

var refusals = map[string]string{
	"":                                "needs a condition",
	"a >":                             "column",
	"a + 1":                           "is a number, not a condition",
	"a > 1 and b":                     "is a number, not a condition",
	"1 > 0":                           "names no signal",
	"true":                            "cannot be used",
	`a == "x"`:                        "cannot be used",
	"eval.loss > 1":                   "underscore",
	"a in 1..1000000000":              "list of numbers",
	"all(1..9, # > a)":                "unknown function",
	`len(repeat("x", 1000000)) > a`:   "unknown function",
	`a matches "(x+)+"`:               "cannot be used there",
	"let x = a; x > 1":                "cannot be used",
	"isnan(a, b)":                     "too many arguments",
	"(a > 1) + 1 > 0":                 "mismatched types",
	"gpu_ecc_corrected_total > 0":     "use rate(",
	"mean(net_link_downed_total,3)>0": "use rate(",
	"rate(loss) > 0":                  "takes a counter",
	"rate(net_link_downed_total,5)>0": "time in quotes",
	"mean(a, 101) > 0":                "from 1 to 100",
	"highest(a + b) > 0":              "takes the name",
	"a+b+c+d+e+f+g+h+i+j+k+l+m > 0":   "more than 12 values",

	"a" + strings.Repeat("+a", 40) + ">0":                       "more than 64",
	strings.Repeat("0<(", 70) + "a" + strings.Repeat(")<1", 70): "more than 64",
	strings.Repeat("(", 1<<20):                                  "500 bytes",
}

func TestRefusals(t *testing.T) {
	for when, want := range refusals {
		if _, err := Parse(when); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %q", when, err, want)
		}
	}
}

func TestASummaryHasTheValues(t *testing.T) {
	r := event.Rule{Name: "fall", When: "mean(reward, 5) < lowest(reward)", Summary: "It is {value}, from {lowest(reward)} and {reward}"}
	c, err := OfRule(r)
	if err != nil {
		t.Fatal(err)
	}
	if got := c.Fill(r.Summary, readingsOf(c, values{"mean(reward, 5)": 0.25, "lowest(reward)": 3})); got != "It is 0.25, from 3 and unknown" {
		t.Error(got)
	}
}

func FuzzParse(f *testing.F) {
	for when := range refusals {
		f.Add(when[:min(len(when), MaxBytes)], 1.0)
	}
	f.Add(`increase(net_link_downed_total, "1h") / abs(min(a, 2)) > 1 or not isnan(previous(b))`, 0.0)
	f.Fuzz(func(t *testing.T, when string, v float64) {
		c, err := Parse(when)
		if err != nil {
			return
		}
		all := make([]Reading, len(c.Terms))
		if c.Holds(all) != Unknown {
			t.Errorf("%s is decided with no value known", when)
		}
		for i := range all {
			all[i] = Reading{Number: v, Known: true}
		}
		c.Holds(all)
	})
}

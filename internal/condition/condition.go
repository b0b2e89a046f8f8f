// Package condition reads and evaluates the conditions of rules, such as "gpu_temperature_celsius > 85".
//
// The language is the part of expr-lang/expr whose cost is bounded by its length: numbers, comparisons and logic.
// Each comparison is a program of its own, so that one whose value is missing is unknown and the others still count.
package condition

import (
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/vm"
)

// Condition never changes once it is read, and is safe for concurrent use.
type Condition struct {
	// Terms are the values that it needs, each after the one that it is worked out from.
	Terms []Term
	root  *clause
}

// Reading is the value of a Term.
type Reading struct {
	Number float64
	Known  bool
	// AtLeast marks a number that may be too low, as an increase is until its whole window has been seen.
	AtLeast bool
}

// Truth is ordered so that "and" is the least of its parts, and "or" the greatest.
type Truth int8

// The truths.
const (
	False Truth = iota - 1
	Unknown
	True
)

// clause is a comparison, or else "and", "or" or "not" of its parts.
type clause struct {
	operator    string
	left, right *clause

	program *vm.Program
	terms   []int
	// asksForNaN is set if NaN is an answer to it, and not the lack of one.
	asksForNaN bool
}

// Holds evaluates the condition, given a reading for each of its Terms.
func (c *Condition) Holds(readings []Reading) Truth { return c.root.holds(readings) }

// AsksForNaN reports whether any comparison calls isnan, isinf or isfinite.
func (c *Condition) AsksForNaN() bool { return c.root.anyAsksForNaN() }

func (c *clause) anyAsksForNaN() bool {
	return c != nil && (c.asksForNaN || c.left.anyAsksForNaN() || c.right.anyAsksForNaN())
}

func (c *clause) holds(readings []Reading) Truth {
	switch c.operator {
	case "not":
		return -c.left.holds(readings)
	case "and":
		return min(c.left.holds(readings), c.right.holds(readings))
	case "or":
		return max(c.left.holds(readings), c.right.holds(readings))
	}
	var open, nan bool
	for _, i := range c.terms {
		if !readings[i].Known {
			return Unknown
		}
		open, nan = open || readings[i].AtLeast, nan || math.IsNaN(readings[i].Number)
	}
	truth := c.run(readings, false)
	if open && c.run(readings, true) != truth || nan && !c.asksForNaN {
		return Unknown
	}
	return truth
}

type machine struct {
	vm.VM
	variables map[string]any
}

var machines = sync.Pool{New: func() any { return &machine{variables: map[string]any{}} }}

// variables name a comparison's terms in its program.
const variables = "abcdefghijklmnop"

// run evaluates a comparison. With utmost, what may be too low is taken to be enormous.
func (c *clause) run(readings []Reading, utmost bool) Truth {
	m := machines.Get().(*machine)
	defer machines.Put(m)
	for _, i := range c.terms {
		number := readings[i].Number
		if utmost && readings[i].AtLeast {
			number = 1e100
		}
		m.variables[variables[i:i+1]] = number
	}
	switch result, err := m.Run(c.program, m.variables); {
	case err != nil:
		return Unknown
	case result == true:
		return True
	}
	return False
}

var (
	// arithmetic are the library's own functions that a condition may call.
	arithmetic = []string{"abs", "min", "max", "floor", "ceil", "round"}
	// nanTests are the functions that give an answer for NaN.
	nanTests = map[string]func(float64) bool{
		"isnan":    math.IsNaN,
		"isinf":    func(v float64) bool { return math.IsInf(v, 0) },
		"isfinite": func(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) },
	}
	errByZero = errors.New("division by zero")
)

func isFunction(name string) bool {
	return slices.Contains(arithmetic, name) || nanTests[name] != nil || name == "bitand"
}

// compile takes a comparison in which every number is a float.
func compile(text string, terms int) (*vm.Program, error) {
	names := map[string]any{}
	for i := range terms {
		names[variables[i:i+1]] = 0.0
	}
	ofTwo := new(func(a, b float64) float64)
	options := []expr.Option{
		expr.Env(names), expr.DisableAllBuiltins(),
		expr.Function("bitand", func(v ...any) (any, error) { return float64(int64(v[0].(float64)) & int64(v[1].(float64))), nil }, ofTwo),
		// The share of nothing, such as the latency of no calls, is unknown.
		expr.Function("divide", func(v ...any) (any, error) {
			if v[1] == 0.0 {
				return nil, errByZero
			}
			return v[0].(float64) / v[1].(float64), nil
		}, ofTwo),
	}
	for _, name := range arithmetic {
		options = append(options, expr.EnableBuiltin(name))
	}
	for name, test := range nanTests {
		options = append(options, expr.Function(name, func(v ...any) (any, error) { return test(v[0].(float64)), nil }, test))
	}
	return expr.Compile(text, options...)
}

package condition

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
)

// The limits of one condition. MaxNodes counts its names, numbers, operators and calls.
const (
	MaxBytes = 500
	MaxNodes = 64
	MaxTerms = 12
)

// Parse reads a condition. A name that is no signal's is taken for a job's own metric.
func Parse(text string) (*Condition, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("it needs a condition, such as loss > 10")
	}
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("it is over the limit of %d bytes", MaxBytes)
	}
	parsed.Lock()
	defer parsed.Unlock()
	if c := parsed.byText[text]; c != nil {
		return c, nil
	}
	c, err := parse(text)
	if parsed.byText == nil || len(parsed.byText) >= maxParsed {
		parsed.byText = map[string]*Condition{}
	}
	parsed.byText[text] = c
	return c, err
}

// parsed lets the thousands of tasks of an array share one copy of their rules.
var parsed struct {
	sync.Mutex
	byText map[string]*Condition
}

const maxParsed = 1024

func parse(text string) (*Condition, error) {
	tree, err := parser.Parse(text)
	if located, ok := errors.AsType[*file.Error](err); ok {
		return nil, fmt.Errorf("%.100s, at column %d", located.Message, located.Column+1)
	} else if err != nil {
		return nil, err
	}
	var r reader
	if size(tree.Node) > MaxNodes {
		return nil, fmt.Errorf("it has more than %d names, numbers and operators", MaxNodes)
	}
	if r.root, err = r.logic(tree.Node); err != nil {
		return nil, err
	}
	return &r.Condition, nil
}

// size counts a tree's nodes, up to just over the limit. It walks by itself, since the library's walk cannot be
// stopped, and each nested "a < b < c" shares b between two branches, which doubles the count.
func size(root ast.Node) int {
	nodes := []any{root}
	for i := 0; i < len(nodes) && len(nodes) <= MaxNodes; i++ {
		for field, value := range reflect.ValueOf(nodes[i]).Elem().Fields() {
			switch {
			case field.Type == reflect.TypeFor[ast.Node]() && !value.IsNil():
				nodes = append(nodes, value.Interface())
			case field.Type == reflect.TypeFor[[]ast.Node]():
				for _, child := range value.Seq2() {
					nodes = append(nodes, child.Interface())
				}
			}
		}
	}
	return len(nodes)
}

// reader goes through the library's syntax tree, and refuses all that it does not know.
type reader struct{ Condition }

var logical = map[string]string{"and": "and", "&&": "and", "or": "or", "||": "or", "not": "not", "!": "not"}

func (r *reader) logic(node ast.Node) (c *clause, err error) {
	c = &clause{}
	if n, ok := node.(*ast.UnaryNode); ok && logical[n.Operator] != "" {
		c.operator = "not"
		c.left, err = r.logic(n.Node)
	} else if n, ok := node.(*ast.BinaryNode); ok && logical[n.Operator] != "" {
		c.operator = logical[n.Operator]
		if c.left, err = r.logic(n.Left); err == nil {
			c.right, err = r.logic(n.Right)
		}
	} else {
		return c, r.comparison(c, node)
	}
	return c, err
}

func (r *reader) comparison(c *clause, node ast.Node) error {
	text, err := r.rewrite(c, node)
	if err != nil {
		return err
	}
	c.program, err = compile(text, len(r.Terms))
	if located, ok := errors.AsType[*file.Error](err); ok {
		return fmt.Errorf("%.80s: %s", node, strings.ReplaceAll(located.Message, "float64", "number"))
	} else if err != nil {
		return err
	}
	if c.program.Node().Type().Kind() != reflect.Bool {
		return fmt.Errorf("%.80s is a number, not a condition: compare it, as in %.80[1]s > 0", node)
	}
	if len(c.terms) == 0 {
		return fmt.Errorf("%.80s names no signal or metric", node)
	}
	return nil
}

var operators = strings.Fields("+ - * / ** ^ < <= > >= == != in")

// rewrite writes a comparison for compile: its terms become variables, and its numbers floats.
func (r *reader) rewrite(c *clause, node ast.Node) (string, error) {
	if place, ok, err := r.term(node); err != nil {
		return "", err
	} else if ok && r.Terms[place].Signal.Counter() {
		return "", needsRate(r.Terms[place].Text)
	} else if ok {
		c.terms = append(c.terms, place)
		return variables[place : place+1], nil
	}
	switch n := node.(type) {
	case *ast.IntegerNode:
		return strconv.FormatFloat(float64(n.Value), 'e', -1, 64), nil
	case *ast.FloatNode:
		return strconv.FormatFloat(n.Value, 'e', -1, 64), nil
	case *ast.UnaryNode:
		if logical[n.Operator] == "" {
			return r.join(c, "("+n.Operator, "", ")", n.Node)
		}
	case *ast.BinaryNode:
		return r.binary(c, n)
	case *ast.MemberNode:
		return "", fmt.Errorf("%.80s is no name: write an underscore for each dot", node)
	case *ast.CallNode, *ast.BuiltinNode:
		name, arguments := callOf(node)
		if !isFunction(name) {
			return "", fmt.Errorf("unknown function %.40q: use one of %v, %v, %v or bitand", name, functions, slices.Sorted(maps.Keys(nanTests)), arithmetic)
		}
		c.asksForNaN = c.asksForNaN || nanTests[name] != nil
		return r.join(c, name+"(", ", ", ")", arguments...)
	}
	return "", fmt.Errorf("%.80s cannot be used: a condition compares numbers, and joins comparisons with and, or and not", node)
}

func (r *reader) binary(c *clause, n *ast.BinaryNode) (string, error) {
	list, listed := n.Right.(*ast.ArrayNode)
	switch {
	case !slices.Contains(operators, n.Operator):
		return "", fmt.Errorf("%q cannot be used there: use one of %v", n.Operator, operators)
	case n.Operator == "/":
		return r.join(c, "divide(", ", ", ")", n.Left, n.Right)
	case n.Operator == "in" && !listed:
		return "", errors.New(`"in" takes a list of numbers, such as [48, 79]`)
	case n.Operator == "in":
		left, err := r.rewrite(c, n.Left)
		if err != nil {
			return "", err
		}
		return r.join(c, "("+left+" in [", ", ", "])", list.Nodes...)
	}
	// "x != x" is the old way to ask for NaN.
	c.asksForNaN = c.asksForNaN || n.Left.String() == n.Right.String()
	return r.join(c, "(", " "+n.Operator+" ", ")", n.Left, n.Right)
}

func (r *reader) join(c *clause, before, between, after string, nodes ...ast.Node) (_ string, err error) {
	parts := make([]string, len(nodes))
	for i, node := range nodes {
		if parts[i], err = r.rewrite(c, node); err != nil {
			return "", err
		}
	}
	return before + strings.Join(parts, between) + after, nil
}

// callOf returns the name of the function that a node calls, if it calls one.
func callOf(node ast.Node) (name string, arguments []ast.Node) {
	switch n := node.(type) {
	case *ast.BuiltinNode:
		return n.Name, n.Arguments
	case *ast.CallNode:
		return strings.ToLower(n.Callee.String()), n.Arguments
	}
	return "", nil
}

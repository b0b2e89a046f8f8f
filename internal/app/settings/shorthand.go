package settings

import (
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

var inDays = regexp.MustCompile(`^(\d{1,5}(?:\.\d+)?)d$`)

// spellOut returns the long form of a value, so that no package has to know the short ones:
// "off" or "on" for a section that can be disabled, and a time in days as the flags take it.
func spellOut(node *yaml.Node, into reflect.Type) *yaml.Node {
	short := node
	if short.Kind == yaml.AliasNode {
		short = short.Alias
	}
	if short.Kind != yaml.ScalarNode {
		return node
	}
	scalar := func(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text, Line: node.Line} }
	if number := inDays.FindStringSubmatch(short.Value); number != nil && into == reflect.TypeFor[time.Duration]() {
		days, _ := strconv.ParseFloat(number[1], 64) // The pattern admits only numbers.
		return scalar(strconv.FormatFloat(24*days, 'f', -1, 64) + "h")
	}
	if on, ok := switchPosition(short.Value); ok && canBeOff(into) {
		return &yaml.Node{Kind: yaml.MappingNode, Line: node.Line, Content: []*yaml.Node{scalar("disabled"), scalar(strconv.FormatBool(!on))}}
	}
	return node
}

func canBeOff(t reflect.Type) bool { return keysOf(t)["disabled"] != nil }

func switchPosition(word string) (on, ok bool) {
	switch strings.ToLower(word) {
	case "on", "true", "yes":
		return true, true
	case "off", "false", "no":
		return false, true
	}
	return false, false
}

package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
)

const maxFileBytes = 4 << 20

// Load reads the settings file over the defaults. An empty path gives the defaults.
func Load(path string) (Settings, error) {
	if path == "" {
		return Default(), nil
	}
	f, err := os.Open(path)
	if err != nil {
		return Settings{}, fmt.Errorf("settings: %w", err)
	}
	defer f.Close()
	return Read(f, path)
}

// Read is Load for an open file. Its error names every fault, each with the file and line.
func Read(r io.Reader, name string) (Settings, error) {
	file := ingest.File{Name: name}
	root, err := parse(r, file)
	s := Default()
	if err != nil || root == nil {
		return s, err
	}
	c := checker{file: file, lines: map[string]int{}, seen: map[visit]bool{}}
	c.check(root, reflect.TypeOf(s), "")
	if len(c.faults) > 0 {
		return Settings{}, errors.Join(c.faults...)
	}
	if err := root.Decode(&s); err != nil {
		return Settings{}, located(file, err)
	}
	s.addRules(&c)
	c.kinds = s.Detectors.Catalog().Names()
	c.validate(reflect.ValueOf(&s).Elem(), "")
	if len(c.faults) == 0 {
		c.checkPolicies(s.Engine())
		s.Idle = c.idle(s)
	}
	return s, errors.Join(c.faults...)
}

// parse returns the file's one document, or nil when it has none.
func parse(r io.Reader, file ingest.File) (*yaml.Node, error) {
	content, err := ingest.ReadAll(ingest.Decode(r), file, "file", maxFileBytes)
	if err != nil {
		return nil, err
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, located(file, err)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			return nil, file.Errorf(document.Line, "a second document starts here: remove the --- line")
		default:
			root = document.Content[0]
		}
	}
}

var yamlLine = regexp.MustCompile(`(?s)^yaml: (?:unmarshal errors:\s*)?(?:line (\d+): )?(.*)$`)

// located puts an error of the YAML library in the form file:line: cause.
func located(file ingest.File, err error) error {
	parts := yamlLine.FindStringSubmatch(err.Error())
	if parts == nil {
		return file.Errorf(0, "%w", err)
	}
	line, _ := strconv.Atoi(parts[1])
	return file.Errorf(max(line, 1), "not valid YAML: %s", parts[2])
}

// CheckRecorded validates the thresholds in a recording as if they came from a settings file.
func CheckRecorded(s engine.Settings, name string) error {
	c := checker{file: ingest.File{Name: name}}
	c.validate(reflect.ValueOf(&s.Detectors).Elem(), "detectors")
	return errors.Join(c.faults...)
}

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

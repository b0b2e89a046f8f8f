package settings

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var update = flag.Bool("update", false, "write docs/settings.md anew")

const referenceIntro = `# Settings

<!-- Generated from the structs' doc comments: make schemas -->

The settings are one YAML file, in which every key is optional. [Commands](commands.md) says where it is looked for,
~jobwatch init~ writes a first one, and [the example](../deploy/jobwatch.example.yaml) shows a whole site's. An unknown key is
an error that gives its line and the nearest known key. A flag overrules the key that it stands for.

| in the tables | means |
|---|---|
| ~a.b~ | The key ~b~ under ~a~. ~NAME~ is a name of yours, and ~[]~ each item of a list. |
| time | A number with its unit: ~500ms~, ~30s~, ~5m~, ~2h~ or ~7d~. |
| keys, or ~off~ | Every source and detector can be turned off, as in ~ipmi: off~. To keep its other keys, add ~disabled: true~ to them. |
| no default | The key is unset, and its meaning says what holds then. |

A running server reads the file again when it changes. It must be restarted for ~cluster~, ~other_clusters~, ~listen~,
~data_dir~, ~tls~, ~nats~, ~keep~, ~watch_host~, ~api~, ~log~, ~influxdb.raw~ and ~influxdb.job_series_per_day~, and an
agent for any key.
`

func TestReferenceIsCurrent(t *testing.T) {
	r := reference{t: t, comments: comments{}, shown: map[reflect.Type]string{}, tables: map[string]string{}}
	r.keys(reflect.ValueOf(Default()), "")
	want := strings.ReplaceAll(referenceIntro, "~", "`")
	for _, title := range r.titles {
		want += "\n## " + title + "\n\n| key | type | default | meaning |\n|---|---|---|---|\n" + r.tables[title]
	}
	const page = "../../../docs/settings.md"
	if *update {
		if err := os.WriteFile(page, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, _ := os.ReadFile(page); string(got) != want {
		t.Error("docs/settings.md is stale: run make schemas")
	}
}

func TestTheExampleIsAccepted(t *testing.T) {
	s, err := Load("../../../deploy/jobwatch.example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if s.Server.Keep != Default().Server.Keep || !s.Detectors.QueueWait.Disabled || s.Alerting.Operators.Escalation == nil {
		t.Errorf("it does not say what its comments do: %+v", s)
	}
}

// reference gathers a table for the plain keys at the top, and one for each section.
type reference struct {
	t        *testing.T
	comments comments
	// shown has the first key of each type of section.
	shown  map[reflect.Type]string
	titles []string
	tables map[string]string
}

func (r *reference) keys(section reflect.Value, path string) {
	for field, value := range section.Fields() {
		switch key, ok := keyOf(field); {
		case !ok || key == "disabled":
		case key == "":
			r.keys(value, path)
		default:
			r.key(keyPath(path, key), value, r.comments.meaning(r.t, section.Type(), field))
		}
	}
}

func (r *reference) key(path string, value reflect.Value, meaning string) {
	kind, inner, below := typeName(value.Type()), value, path
	switch value.Kind() {
	case reflect.Map:
		inner, below = reflect.Zero(value.Type().Elem()), path+".NAME"
	case reflect.Slice:
		inner, below = reflect.Zero(value.Type().Elem()), path+"[]"
	case reflect.Pointer:
		inner = reflect.Zero(value.Type().Elem())
	}
	isSection := len(keysOf(inner.Type())) > 0
	// The items of a map or list have no defaults of their own, so their keys are spelt out only once.
	first, repeated := r.shown[inner.Type()]
	repeated = repeated && value.Kind() != reflect.Struct
	if repeated {
		meaning += fmt.Sprintf(" The keys are those of `%s`.", first)
	}
	if meaning == "" && !isSection {
		r.t.Errorf("%s has no doc comment", path)
	}
	title := "General"
	if top, _, nested := strings.Cut(path, "."); nested || isSection && !repeated {
		title = "`" + top + "`"
	}
	if !slices.Contains(r.titles, title) {
		r.titles = append(r.titles, title)
	}
	if meaning != "" || kind != "keys" {
		r.tables[title] += fmt.Sprintf("| `%s` | %s | %s | %s |\n", path, kind, defaultOf(value), strings.ReplaceAll(strings.TrimSpace(meaning), "|", `\|`))
	}
	if isSection && !repeated {
		r.shown[inner.Type()] = cmp.Or(first, below)
		r.keys(inner, below)
	}
}

func typeName(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Pointer:
		return typeName(t.Elem())
	case t == reflect.TypeFor[time.Duration]():
		return "time"
	case t.Kind() == reflect.String || t.Implements(reflect.TypeFor[fmt.Stringer]()):
		return "text"
	case t.Kind() == reflect.Slice:
		return "list of " + typeName(t.Elem())
	case t.Kind() == reflect.Map:
		return "names, each with " + typeName(t.Elem())
	case canBeOff(t):
		return "keys, or `off`"
	case t.Kind() == reflect.Struct:
		return "keys"
	case zero.CanInt() || zero.CanUint():
		return "integer"
	}
	return strings.TrimPrefix(describe(t), "a ")
}

func defaultOf(value reflect.Value) string {
	if value.Kind() == reflect.Struct || value.IsZero() && value.Kind() != reflect.Bool {
		return ""
	}
	length, isTime := value.Interface().(time.Duration)
	if isTime {
		for _, unit := range []struct {
			name   string
			length time.Duration
		}{{"d", 24 * time.Hour}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}} {
			if length%unit.length == 0 {
				return fmt.Sprintf("`%d%s`", length/unit.length, unit.name)
			}
		}
	}
	return fmt.Sprintf("`%v`", reflect.Indirect(value))
}

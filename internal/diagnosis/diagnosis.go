// Package diagnosis says whose fault a job's failure is and what to do about it, from the table in the folder rows.
// It does no I/O.
package diagnosis

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Failure is what is known of how a run ended badly.
type Failure struct {
	Class event.ErrorClass
	// Text is the root error as an event carries it.
	Text     string
	Node     string
	Rank     *int
	ExitCode int
	// Step is the last one, and zero if the run made none.
	Step, PlannedSteps int64
	Trains             bool
	Checkpoint         string
	// Finer is what other evidence than the text shows. It takes the place of a built-in row.
	Finer *Diagnosis
}

// Diagnosis is a row that fits a failure, with its figures filled in.
type Diagnosis struct {
	Name, Summary string
	Blame         event.Blame
	Advice        string
	// Specific says that the advice tells more than the error does.
	Specific bool
	// Place is the line of the job's own code, as "train.py:88".
	Place string
}

// Rows are a site's own rows. They are tried in order, before the built-in ones.
type Rows []Row

// maxTextBytes is how much of an error is matched: its start and its end, where a traceback has its exception.
const maxTextBytes = 4 << 10

// Diagnose returns the first row that fits. The last built-in row fits every failure.
func (site Rows) Diagnose(f Failure) Diagnosis {
	text, place := splitPlace(f.Text)
	if len(text) > maxTextBytes {
		text = text[:maxTextBytes/2] + "\n" + text[len(text)-maxTextBytes/2:]
	}
	if f.ExitCode != 0 {
		text += fmt.Sprintf("\nexit code %d", f.ExitCode)
	}
	text = strings.ToValidUTF8(strings.TrimSpace(text), "")
	if !slices.Contains(event.ErrorClasses(), f.Class) {
		f.Class = event.ClassException
	}
	rules := append(compile(site), builtIn()...)
	i := slices.IndexFunc(rules, func(r rule) bool { return r.fits(f.Class, text) })
	r := rules[i]
	d, advice := Diagnosis{Name: r.Name, Summary: r.Summary, Blame: r.Blame, Specific: !r.General, Place: place}, r.advise(text, f.figures(place))
	if f.Finer != nil && i >= len(rules)-len(builtIn()) {
		d, advice = *f.Finer, []string{f.Finer.Advice}
	}
	if f.Step > 0 && f.Checkpoint != "" && f.Step != f.PlannedSteps {
		advice = append(advice, fmt.Sprintf("Its last checkpoint is %s.", f.Checkpoint))
	}
	d.Advice = strings.Join(advice, " ")
	return d
}

// jobFigures are the figures that any row's advice can use.
var jobFigures = []string{"place", "node", "rank", "exit_code", "step", "planned_steps", "training_step", "pip_package"}

func (f Failure) figures(place string) map[string]string {
	figures := map[string]string{"place": event.Printable(place), "node": f.Node}
	for name, n := range map[string]int64{"exit_code": int64(f.ExitCode), "step": f.Step, "planned_steps": f.PlannedSteps} {
		if n != 0 {
			figures[name] = strconv.FormatInt(n, 10)
		}
	}
	if f.Trains {
		figures["training_step"] = figures["step"]
	}
	if f.Rank != nil {
		figures["rank"] = strconv.Itoa(*f.Rank)
	}
	return figures
}

//go:embed rows/*.yaml
var files embed.FS

// builtIn has the rows of all the files, in the order of their names.
var builtIn = sync.OnceValue(func() []rule {
	names, _ := fs.Glob(files, "rows/*.yaml")
	var all Rows
	for _, name := range names {
		content, err := files.ReadFile(name)
		var rows Rows
		decoder := yaml.NewDecoder(bytes.NewReader(content))
		decoder.KnownFields(true)
		if err := cmp.Or(err, decoder.Decode(&rows)); err != nil {
			panic(fmt.Sprintf("%s: %v", name, err)) // the files are in the binary, and its tests read them
		}
		all = append(all, rows...)
	}
	return compile(all)
})

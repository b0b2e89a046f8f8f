package diagnosis

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Row is one known way for a job to die. docs/diagnoses.md describes how to write one.
type Row struct {
	// Name is the diagnosis's name in JSON output, such as licence_server_down.
	Name string `yaml:"name" json:"name"`
	// Signs are regular expressions, of which one must match the error. Their named groups are figures for the advice.
	Signs []Pattern `yaml:"signs" json:"signs,omitempty"`
	// Class is a class of error, such as cuda_oom, that the error must have too. A row with a class needs no signs.
	Class event.ErrorClass `yaml:"class" json:"class,omitempty"`
	// Figures are further regular expressions with named groups, which need not match.
	Figures []Pattern `yaml:"figures" json:"figures,omitempty"`
	// Blame is whose fault it is: job, cluster or unknown.
	Blame event.Blame `yaml:"blame" json:"blame"`
	// Summary follows the words "Job 42", as "ran out of GPU memory" does.
	Summary string `yaml:"summary" json:"summary"`
	// Advice is a list of sentences, in which {name} stands for a figure. A sentence whose figure is unknown is left out.
	Advice []string `yaml:"advice" json:"advice"`
	// General marks advice that adds little to the error itself.
	General bool `yaml:"general" json:"general,omitempty"`
}

// Pattern is a regular expression in RE2's syntax.
type Pattern string

// Validate checks the syntax.
func (p Pattern) Validate() error {
	compiled, err := regexp.Compile(string(p))
	if err == nil && compiled.MatchString("") {
		return fmt.Errorf("%.80q matches every error", string(p))
	}
	return err
}

var (
	rowName     = regexp.MustCompile(`^[a-z][a-z0-9_]{0,63}$`)
	placeholder = regexp.MustCompile(`\{\w+\}`)
)

// Validate checks that the row can match, and that every figure of its advice can be known.
func (r Row) Validate() error {
	switch {
	case !rowName.MatchString(r.Name):
		return errors.New("name must be a word in lower case, such as licence_server_down")
	case len(r.Signs) == 0 && r.Class == "":
		return errors.New("signs or a class must say which errors the row is for")
	case r.Class != "" && !slices.Contains(event.ErrorClasses(), r.Class):
		return fmt.Errorf("class must be one of %v", event.ErrorClasses())
	case r.Blame != event.BlameJob && r.Blame != event.BlameCluster && r.Blame != event.BlameUnknown:
		return errors.New("blame must be job, cluster or unknown")
	case strings.TrimSpace(r.Summary) == "" || placeholder.MatchString(r.Summary):
		return errors.New(`summary must be a few words without figures, such as "could not get a licence"`)
	case !slices.ContainsFunc(r.Advice, func(s string) bool { return strings.TrimSpace(s) != "" && !placeholder.MatchString(s) }):
		return errors.New("advice needs a sentence without figures, for when none is known")
	}
	known := slices.Clone(jobFigures)
	for _, pattern := range slices.Concat(r.Signs, r.Figures) {
		if err := pattern.Validate(); err != nil {
			return err
		}
		known = append(known, regexp.MustCompile(string(pattern)).SubexpNames()...)
	}
	for _, used := range placeholder.FindAllString(strings.Join(r.Advice, " "), -1) {
		if name := strings.Trim(used, "{}"); !slices.Contains(known, name) {
			return fmt.Errorf("advice uses %s, but no sign or figure has a group (?P<%s>...)", used, name)
		}
	}
	return nil
}

// rule is a row that is ready to match.
type rule struct {
	*Row
	signs []*regexp.Regexp
}

func compile(rows Rows) []rule {
	rules := make([]rule, len(rows))
	for i := range rows {
		rules[i] = rule{&rows[i], compilePatterns(rows[i].Signs)}
	}
	return rules
}

// compilePatterns leaves out what Validate refuses.
func compilePatterns(patterns []Pattern) (compiled []*regexp.Regexp) {
	for _, pattern := range patterns {
		if re, err := regexp.Compile(string(pattern)); err == nil {
			compiled = append(compiled, re)
		}
	}
	return compiled
}

func (r rule) fits(class event.ErrorClass, text string) bool {
	if r.Class != "" && r.Class != class {
		return false
	}
	return len(r.Signs) == 0 || slices.ContainsFunc(r.signs, func(sign *regexp.Regexp) bool { return sign.MatchString(text) })
}

const maxFigureBytes = 300

// advise fills in the sentences. Of several values for one figure, the first pattern's wins.
func (r rule) advise(text string, figures map[string]string) []string {
	for _, pattern := range slices.Concat(r.signs, compilePatterns(r.Figures)) {
		for i, value := range pattern.FindStringSubmatch(text) {
			if name := pattern.SubexpNames()[i]; figures[name] == "" && len(value) <= maxFigureBytes {
				figures[name] = event.Printable(strings.TrimSpace(value))
			}
		}
	}
	figures["pip_package"] = pipPackages[figures["module"]]
	var sentences []string
	for _, sentence := range r.Advice {
		complete := true
		sentence = placeholder.ReplaceAllStringFunc(sentence, func(used string) string {
			value := figures[strings.Trim(used, "{}")]
			complete = complete && value != ""
			return value
		})
		if complete {
			sentences = append(sentences, sentence)
		}
	}
	return sentences
}

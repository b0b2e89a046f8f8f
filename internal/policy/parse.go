package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Variable is where a job's environment gives options.
const Variable = "JOBWATCH_OPTIONS"

// The limits of what is given in one place.
const (
	MaxOptions     = 64
	MaxOptionBytes = 1 << 10
	// MaxChosen bounds all that has come with a run, but for its comment.
	MaxChosen = 2 * MaxOptions
)

// Parse splits each key=value, and gives it the origin of like. A list of kinds, as in mute=a+b, becomes an option for each.
func Parse(written []string, like event.Option) (options []event.Option) {
	for _, word := range written {
		o := like
		key, value, _ := strings.Cut(word, "=")
		if len(word) > MaxOptionBytes {
			key, value, o.Problem = key[:min(len(key), 40)], "", fmt.Sprintf("it is over the limit of %d bytes", MaxOptionBytes)
		}
		o.Key, value = strings.ReplaceAll(strings.ToLower(clean(key)), "-", "_"), clean(value)
		values := []string{value}
		if isMute(o) {
			value = cmp.Or(value, string(event.AllKinds))
		}
		if isMute(o) || o.Key == "kinds" {
			values = strings.Split(strings.ToLower(strings.ReplaceAll(value, ",", "+")), "+")
		}
		for _, o.Value = range values {
			if len(options) == MaxOptions && like.From != fromPolicy {
				o.Problem = fmt.Sprintf("this and the rest are over the limit of %d options", MaxOptions)
				return append(options, o)
			}
			options = append(options, o)
		}
	}
	return options
}

// ParseArguments reads options that are given one by one, as to a command or a function, so that a value needs no quotes.
// One that is written as in a comment, with quotes or with commas between several, means what it does there.
func ParseArguments(arguments []string, like event.Option) []event.Option {
	var written []string
	for _, argument := range arguments {
		argument = strings.TrimPrefix(argument, "jobwatch:")
		parts := split(argument)
		// A bare condition may have commas of its own.
		whole := len(parts) == 0 || strings.HasPrefix(argument, rulePrefix) && !strings.ContainsAny(argument, `"'`)
		if whole || slices.ContainsFunc(parts[1:], func(w word) bool { return !w.joined || !w.isOption() }) {
			parts = []word{{text: argument}}
		}
		for _, w := range parts {
			written = append(written, w.text)
		}
	}
	return Parse(written, like)
}

func clean(text string) string {
	return strings.Clone(strings.TrimSpace(event.Printable(strings.ToValidUTF8(text, ""))))
}

var (
	commentPart = regexp.MustCompile(`(?i)(?:^|[\s;,])jobwatch([:\s].*)`)
	// oneWord ends at a comma, a semicolon or a space, unless its value is in quotes.
	oneWord = regexp.MustCompile(`([\s;,]*)(?:([^\s;,=]+=)(?:"([^"]*)"|'([^']*)')|([^\s;,]+))`)
)

// word is one that may be an option. It is joined if no space or semicolon stands before it.
type word struct {
	text   string
	joined bool
}

// isOption reports whether the word is a key with its value, a slip for one, or a key that stands alone.
func (w word) isOption() bool {
	key, _, hasValue := strings.Cut(strings.ToLower(w.text), "=")
	head, _, _ := strings.Cut(key, ".")
	_, edits := nearestKey(head)
	return hasValue && (edits == 0 || edits <= 2 && len(head) > 3) || key == "mute" || key == "finished"
}

func split(text string) (all []word) {
	for _, m := range oneWord.FindAllStringSubmatch(text, 2*MaxOptions) {
		all = append(all, word{m[2] + m[3] + m[4] + m[5], strings.Trim(m[1], ",") == ""})
	}
	return all
}

// ParseEnvironment reads the value of Variable, all of which is options. It may begin with "jobwatch:", as a comment does.
func ParseEnvironment(text string) []event.Option {
	var written []string
	for _, w := range split(strings.TrimPrefix(strings.TrimSpace(text), "jobwatch:")) {
		written = append(written, w.text)
	}
	return Parse(written, event.Option{From: event.FromEnvironment})
}

// ParseComment reads the options after "jobwatch:". The rest of a comment is the user's own, so they end
// at the first word that is set apart from them and is neither a key nor a slip for one.
func ParseComment(comment string) []event.Option {
	match := commentPart.FindStringSubmatch(comment)
	if match == nil {
		return nil
	}
	var written []string
	prose := false
	for _, w := range split(strings.TrimPrefix(match[1], ":")) {
		key, _, hasValue := strings.Cut(strings.ToLower(w.text), "=")
		switch {
		case prose && (key != "metrics" || !hasValue): // A file of metrics may be named anywhere after.
		case w.joined, w.isOption():
			written = append(written, w.text)
		default:
			prose = true
		}
	}
	return Parse(written, event.Option{From: event.FromComment})
}

// nearestKey returns the form of the key that is most like the first part of a written one, and how many edits apart they are.
func nearestKey(head string) (form string, edits int) {
	forms := map[string]string{}
	var heads []string
	for _, k := range keys {
		own, _, _ := strings.Cut(k.form, ".")
		heads, forms[own] = append(heads, own), cmp.Or(forms[own], k.form)
	}
	head = strings.ReplaceAll(head[:min(len(head), 40)], "-", "_")
	nearest := words.Nearest(head, heads)
	return forms[nearest], levenshtein.ComputeDistance(head, nearest)
}

// Spell writes choices as options.
func Spell(c event.Choices) (written []string) {
	for _, r := range c.Rules {
		key := rulePrefix + string(r.Name)
		written = append(written, key+"="+r.When, key+".for="+r.For.String())
		if r.Severity != "" {
			written = append(written, key+".severity="+string(r.Severity))
		}
		if r.Summary != "" {
			written = append(written, key+".summary="+r.Summary)
		}
	}
	for _, r := range c.On {
		written = append(written, "on."+string(r.Kind)+"="+r.String())
	}
	if c.MaxRestarts != nil {
		written = append(written, "max_restarts="+strconv.Itoa(*c.MaxRestarts))
	}
	if c.Warn.Signal != "" {
		written = append(written, "warn="+c.Warn.Signal+"@"+c.Warn.Before.String())
	}
	return written
}

package trainlog

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// sign is a kind of line that tells of an error.
type sign struct {
	// phrases are separated by "|". The line has one of them, which is quick to look for.
	phrases string
	// pattern must match too. Without one the phrase may stand anywhere, except in a warning or in source code.
	pattern string
	force   force
	// class is worked out from the text, where it is empty.
	class event.ErrorClass
	shape
	// announces marks a line that is no error itself, and gives its force to a traceback that follows.
	announces bool

	compiled pattern
}

func (s *sign) anywhere() bool { return s.pattern == "" }

func (s *sign) report(text []byte) *report {
	r := &report{force: s.force, class: cmp.Or(s.class, event.ClassException), shape: s.shape}
	if framed := bytes.Trim(text, " \t|=-*#!>"); len(framed) > 0 {
		text = framed
	}
	r.head = clip(text, maxErrorBytes)
	if r.more == 0 && !r.root && r.force != exit && strings.HasSuffix(r.head, ":") {
		r.more = 2
	}
	if r.force == fatal && containsAny(text, peerLost...) {
		r.force = peer
	}
	return r
}

// signTable finds the signs that a line has, without trying each.
type signTable struct {
	signs   []sign
	phrases *phraseSet
	// byPhrase gives the signs of a phrase, and of every phrase that it starts with.
	byPhrase map[string][]int
}

var signs = sync.OnceValue(func() *signTable {
	t := &signTable{signs: slices.Concat(announcements, launcherSigns, deviceSigns(), helperSigns, programSigns, scriptSigns, generalSigns), byPhrase: map[string][]int{}}
	phrases := slices.Concat(otherPhrases, collectivePhrases)
	for i := range t.signs {
		s := &t.signs[i]
		s.compiled = newPattern(s.pattern)
		phrases = append(phrases, strings.Split(s.phrases, "|")...)
	}
	// The longest phrase at a place is the one that is found there.
	slices.SortFunc(phrases, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	phrases = slices.Compact(phrases)
	for i, s := range t.signs {
		for start := range strings.SplitSeq(s.phrases, "|") {
			for _, phrase := range phrases {
				if strings.HasPrefix(phrase, start) {
					t.byPhrase[phrase] = append(t.byPhrase[phrase], i)
				}
			}
		}
	}
	t.phrases = anyOf(phrases...)
	return t
})

// otherPhrases pick the lines of tracebacks and of schedulers, which have readers of their own.
var otherPhrases = []string{"Traceback (", "Error", "Exception", "above exception", `File "`, "slurmstepd", "srun: ", "error: ", "PBS: "}

// find returns the first sign in the table that the line has.
func (t *signTable) find(text []byte, recent *memo) *sign {
	text = text[:min(len(text), 2*maxErrorBytes)]
	found := make([]int, 0, 32)
	for rest := text; ; {
		phrase, start := t.phrases.first(rest)
		if phrase == nil {
			break
		}
		found, rest = append(found, t.byPhrase[string(phrase)]...), rest[start+1:]
	}
	slices.Sort(found)
	for _, i := range slices.Compact(found) {
		s := &t.signs[i]
		if s.anywhere() && (s.announces || !onlyMentions(text)) || !s.anywhere() && recent.match(s.compiled, text) {
			return s
		}
	}
	return nil
}

// onlyMentions reports whether a line is a warning, source code, a traced command, a dump of settings or a stack.
func onlyMentions(text []byte) bool {
	head := text[:min(len(text), stampReach)]
	return indented(text) && indented(text[1:]) || at(text, 0) == '#' || at(text, 0) == '+' ||
		containsAny(head, "['", `("`, `= "`, `" in `, "' in ", "frame #") || harmless(head)
}

// firstSign is for a short list of signs without patterns.
func firstSign(signs []sign, text []byte) *sign {
	for i := range signs {
		if containsAny(text, strings.Split(signs[i].phrases, "|")...) {
			return &signs[i]
		}
	}
	return nil
}

// schedulerStart finds Slurm's or PBS's own line, which may be glued to one that the job had half written.
func schedulerStart(line []byte) int {
	// Every line comes here, and a search is quickest where its first byte is rare.
	if !bytes.Contains(line, []byte("PBS: ")) && !hasErrorColon(line) {
		return -1
	}
	for _, start := range []string{"slurmstepd", "srun: error: ", "error: *** ", "error: Detected ", "=>> PBS: ", "PBS: job killed"} {
		if i := bytes.Index(line, []byte(start)); i >= 0 {
			return i
		}
	}
	return -1
}

// hasErrorColon finds "rror:" by its colon.
func hasErrorColon(line []byte) bool {
	for {
		i := bytes.IndexByte(line, ':')
		if i < 0 {
			return false
		}
		if i >= 4 && string(line[i-4:i]) == "rror" {
			return true
		}
		line = line[i+1:]
	}
}

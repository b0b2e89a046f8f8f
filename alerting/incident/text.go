package incident

import (
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	maxNameBytes     = 120
	maxOneQuoteBytes = 4 << 10
	// MaxHeadlineBytes bounds a clause from outside, and MaxSummaryBytes a few sentences.
	MaxHeadlineBytes = 200
	MaxSummaryBytes  = 700
)

// secrets match what looks like a credential. The first group, which names it, is kept.
var secrets = []*regexp.Regexp{
	regexp.MustCompile(`()\b(?:xox[abeprs]-|xapp-|hf_|gh[pousr]_|github_pat_|glpat-|sk-|jw[a-z]?_|wandb_v1_|nvapi-)[A-Za-z0-9_-]{16,}`),
	regexp.MustCompile(`()\b(?:A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)`),
	regexp.MustCompile(`(?i)(\b(?:bearer|basic)\s+)[\w.~+/=-]{16,}`),
	regexp.MustCompile(`(?i)((?:password|passwd|secret|(?:api|access|secret|private)[_-]?key|signature)["']?\s*[=:]\s*["']?)[^\s"',;&]{4,}`),
	regexp.MustCompile(`(?i)((?:token|key)["']?\s*[=:]\s*["']?)[\w.~+/=-]{16,}`),
	regexp.MustCompile(`(?i)(--[\w-]*(?:token|password|secret|key)\s+)[^\s-]\S{7,}`),
	regexp.MustCompile(`(://[^\s:/@]+:)[^\s/@]+(@)`),
	regexp.MustCompile(`(hooks\.slack\.com/services/)\S+`),
}

// presentable makes a finding safe to store and to show: bounded, finite, and with no secrets.
func presentable(f event.Finding) event.Finding {
	f.Headline, f.Summary = Plain(f.Headline, MaxHeadlineBytes), Plain(f.Summary, MaxSummaryBytes)
	f.Subject, f.Predicate = Plain(f.Subject, MaxHeadlineBytes), Plain(f.Predicate, MaxHeadlineBytes)
	f.Advice, f.Place = Plain(f.Advice, MaxSummaryBytes), Plain(f.Place, MaxHeadlineBytes)
	f.Repair.By, f.Repair.Note = Plain(f.Repair.By, maxNameBytes), Plain(f.Repair.Note, MaxSummaryBytes)
	f.Quote = shorten(mask(f.Quote), maxOneQuoteBytes)
	for _, number := range []*float64{&f.Value, &f.Usual, &f.Waste} {
		if math.IsNaN(*number) || math.IsInf(*number, 0) {
			*number = 0
		}
	}
	f.Waste = min(max(f.Waste, 0), 1)
	// Detectors keep what these point at.
	f.Rank, f.OnsetStep, f.DetectedStep = clone(f.Rank), clone(f.OnsetStep), clone(f.DetectedStep)
	f.Onset, f.Detected, f.Ended = f.Onset.UTC(), f.Detected.UTC(), f.Ended.UTC()
	return f
}

func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// signs has, for each of secrets, lower-case words of which a match holds one. Looking for those is far quicker.
var signs = [...][]string{
	{"xox", "xapp-", "hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "sk-", "jw", "wandb_v1_", "nvapi-"},
	{"akia", "asia", "aiza", "eyj"}, {"bearer", "basic"}, {"passw", "secret", "key", "signature"}, {"token", "key"}, {"--"}, {"://"}, {"hooks.slack"},
}

func mask(text string) string {
	// Upper case first, so that a letter which only folds to an ASCII one is found too.
	lower := strings.ToLower(strings.ToUpper(text))
	for n, secret := range secrets {
		if slices.ContainsFunc(signs[n], func(sign string) bool { return strings.Contains(lower, sign) }) {
			text = secret.ReplaceAllString(text, "${1}[masked]${2}")
		}
	}
	return text
}

// Plain makes one line of text from outside.
func Plain(text string, limit int) string {
	return shorten(event.Printable(mask(text)), limit)
}

func shorten(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

package slurm

import (
	"cmp"
	"path"
	"regexp"
	"strconv"
	"strings"
)

const (
	maxPathBytes = 4096
	// maxPadding is the widest number that Slurm writes.
	maxPadding = 10
	// noTask is what %a becomes outside an array.
	noTask = "4294967294"
)

var specifier = regexp.MustCompile(`%(\d*)([%AabJjNnstux])`)

func (r *record) expandLogs() {
	if r.Stdout == "" && r.defaultLog {
		r.Stdout = "slurm-%j.out"
		if r.Array != "" {
			r.Stdout = "slurm-%A_%a.out"
		}
	}
	r.Stdout, r.Stderr = r.logPath(r.Stdout), r.logPath(cmp.Or(r.Stderr, r.Stdout))
}

// logPath turns one of sbatch's file name patterns into an absolute path, or into nothing if there is no file.
func (r *record) logPath(pattern string) string {
	if pattern == "" || len(pattern) > maxPathBytes || strings.EqualFold(pattern, "none") {
		return ""
	}
	// A backslash anywhere turns the patterns off.
	name := strings.ReplaceAll(pattern, `\`, "")
	if name == pattern {
		name = specifier.ReplaceAllStringFunc(pattern, r.expand)
	}
	if !path.IsAbs(name) {
		name = path.Join(r.workDir, name)
	}
	if !path.IsAbs(name) || name == "/dev/null" || len(name) > maxPathBytes {
		return ""
	}
	return name
}

func (r *record) expand(spec string) string {
	width, _ := strconv.Atoi(spec[1 : len(spec)-1])
	padded := func(number string) string {
		if !isNumber(number) {
			return "*"
		}
		return strings.Repeat("0", max(0, min(width, maxPadding)-len(number))) + number
	}
	task := r.arrayTask
	if r.Array == "" {
		task = noTask
	}
	switch spec[len(spec)-1] {
	case '%':
		return "%"
	case 'j':
		return padded(r.ID)
	case 'J':
		return padded(r.ID) + "*" // Releases differ on whether the batch step is named.
	case 'A':
		return padded(cmp.Or(r.Array, r.ID))
	case 'a':
		return padded(task)
	case 'b':
		return padded(task[max(0, len(task)-1):])
	case 'n', 't':
		return padded("0")
	case 'u':
		return cmp.Or(r.User, "*")
	case 'x':
		return cmp.Or(r.Name[:min(len(r.Name), maxPathBytes)], "*")
	}
	return "*" // %N is the batch host's own name, and %s varies like %J.
}

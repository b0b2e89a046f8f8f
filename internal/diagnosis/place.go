package diagnosis

import (
	"regexp"
	"strings"
)

var (
	installedCode = regexp.MustCompile(`-packages/|/lib(64)?/python\d|^<|\.pyx$|\.egg/|/bin/[^/.]+$`)
	// frame matches a line of a Python or a Java stack.
	frame = places(`(?m)^\s+(?:File "FILE", line LINE|at [\w.$<>]+\(FILE:LINE\)).*\n?`)
	// sdkFrame matches a line of the Python SDK's stack, which has the innermost first, and whole paths only outside packages.
	sdkFrame = regexp.MustCompile(`(?m)^[\w<>]+ \(([/.][^\n]{1,300}):(\d{1,9})\)$`)
	// shellName stands for the file when a shell runs a command that is in none.
	shellName = regexp.MustCompile(`^(-?(ba|z|k|da)?sh|environment)$`)
	// placeInMessage matches how shells, Fortran, Julia, MATLAB and Snakemake name a line within their message.
	placeInMessage = places(`(?m)^FILE: line LINE: |starting at FILE:LINE|Error in FILE \(line LINE\)|in file "?FILE"?, line LINE|` +
		`in line LINE of FILE:|At line LINE of file FILE \(|Check script 'FILE' at line: LINE`)
)

func places(pattern string) *regexp.Regexp {
	return regexp.MustCompile(strings.NewReplacer("FILE", `(?P<file>[^"\n]{1,300}?)`, "LINE", `(?P<line>\d{1,9})`).Replace(pattern))
}

// OwnCode reports whether a Python file is the job's own, and not part of an installed package.
func OwnCode(path string) bool { return !installedCode.MatchString(path) }

// splitPlace takes the frames out of an error, and returns the innermost in the job's own code.
func splitPlace(text string) (message, place string) {
	for _, found := range sdkFrame.FindAllStringSubmatch(text, -1) {
		if OwnCode(found[1]) {
			return text, found[1] + ":" + found[2]
		}
	}
	message = frame.ReplaceAllString(text, "")
	pattern, limit := frame, -1
	if message == text {
		pattern, limit = placeInMessage, 1
	}
	for _, match := range pattern.FindAllStringSubmatchIndex(text, limit) {
		groups := map[string]string{}
		for i, name := range pattern.SubexpNames() {
			if match[2*i] >= 0 {
				groups[name] = text[match[2*i]:match[2*i+1]]
			}
		}
		if OwnCode(groups["file"]) && !shellName.MatchString(groups["file"]) {
			place = scriptName(groups["file"]) + ":" + groups["line"]
		}
	}
	return message, place
}

// scriptName hides the scheduler's copy of a batch script, whose path its owner has never seen.
func scriptName(file string) string {
	if strings.HasSuffix(file, "/slurm_script") || strings.Contains(file, "/mom_priv/jobs/") || strings.Contains(file, "/.lsbatch/") {
		return "batch script"
	}
	return file
}

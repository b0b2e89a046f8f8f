package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
)

const labelsHeader = "repo\tpath\tlast_loss\toutcome\troot_error_words\tclass\troot_error_regex\tprogress\n"

func writeJobs(t *testing.T, rows string) (manifest, root string) {
	root = t.TempDir()
	if err := os.Mkdir(filepath.Join(root, "a+b"), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"labels.tsv":  labelsHeader + rows,
		"a+b/job.out": "step 1 loss 2.5\nstep 2 loss 2.25\nstep 3 loss 2.125\n",
		"a+b/job.err": "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\nModuleNotFoundError: No module named 'yaml'\n",
	} {
		if err := os.WriteFile(filepath.Join(root, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(root, "labels.tsv"), root
}

func TestTheBuiltProductIsHeldToTheLabels(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "jobwatch")
	if out, err := exec.Command("go", "build", "-o", binary, "../jobwatch").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	manifest, root := writeJobs(t, strings.Join([]string{
		"a/b\tjob.out\t9/2.125\thealthy\t\t\t\tyes",
		"a/b\tjob.out + job.err\tunknown\tcancelled",
		"a/b\tjob.err\t\tcrashed\tKilled/no module\tauth/import_env",
		"a/b\tabsent.out\t\tunclear",
		// These labels disagree with their files.
		"a/b\tjob.err\t\tcrashed\tNo module\tcuda_oom\tnamed .torch",
		"a/b\tjob.out\t2.25\tcrashed\tKilled\tkilled_signal",
		"a/b\tjob.err\t\thealthy\t\t\t\tyes",
	}, "\n"))
	var out strings.Builder
	if err := scoreLogs(&out, binary, manifest, root, true); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"of 6 jobs", "found by `replay` | 2 of 3", "root error | 1 of 3", "their class | 1 of 3", "loss right | 1 of 2", "is none | 3 of 3",
		"warned by `replay` | 1 of 2", "crashed by `explain` | 1 of 2", "a counter | 1 of 2", "refused | 6 of 6", "job.out: 2.125, not [2.25]",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in\n%s", want, &out)
		}
	}
}

func TestABadLabelIsNamedWithItsLine(t *testing.T) {
	for row, want := range map[string]string{
		"a/b\tjob.out\t\tfine":                         `unknown outcome "fine"`,
		"a/b\tjob.out\tlow\thealthy":                   `"low" is no number`,
		"a/b\tjob.out\t\thealthy\t\t\t\ttrue":          `progress is "true"`,
		"a/b\tabsent.out\t\thealthy":                   "absent.out",
		"a/b\tjob.err\t\tcrashed\tError\tmeteor":       `unknown class "meteor"`,
		"a/b\tjob.err\t\tcrashed\t\tauth":              "needs a root error",
		"a/b\tjob.err\t\tcrashed\tError\tauth\t(Error": "missing closing )",
	} {
		manifest, root := writeJobs(t, row)
		err := scoreLogs(io.Discard, "jobwatch", manifest, root, false)
		if err == nil || !strings.Contains(err.Error(), "labels.tsv:2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", row, err)
		}
	}
}

func TestFittingDiagnosesExistAndAreGeneralOnlyForAUsersException(t *testing.T) {
	rows := map[string]diagnosis.Row{}
	files, _ := filepath.Glob("../../internal/diagnosis/rows/*.yaml")
	for _, file := range files {
		var some diagnosis.Rows
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if err := yaml.Unmarshal(text, &some); err != nil {
			t.Fatal(err)
		}
		for _, row := range some {
			rows[row.Name] = row
		}
	}
	for class, names := range fitting {
		for name := range strings.FieldsSeq(names) {
			if row, ok := rows[name]; !ok || row.General && class != "user_exception" {
				t.Errorf("%s cannot fit %s", name, class)
			}
		}
	}
}

package bus

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
)

// lossesDir has a folder for each start that found damage, with its report and the files as they were found.
const lossesDir, reportFile = "damaged", "report.txt"

// Loss is a report of stored data that was found damaged or missing. It stands until its folder is deleted.
type Loss struct {
	// Found is when, as the folder is named.
	Found, Folder string
	// Lines say what was lost, one for each stream.
	Lines []string
}

// Advice says what to do.
func (l Loss) Advice() string {
	return "Check the disk. Then restore a backup into a new data directory, or go on with what is left and delete " + l.Folder + "."
}

// Losses lists the reports in a data directory, oldest first.
func Losses(dir string) (losses []Loss) {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	folders, _ := os.ReadDir(filepath.Join(dir, lossesDir)) // Most directories have none.
	for _, folder := range folders {
		l := Loss{Found: folder.Name(), Folder: filepath.Join(dir, lossesDir, folder.Name())}
		if text, err := os.ReadFile(filepath.Join(l.Folder, reportFile)); err == nil {
			l.Lines = strings.Split(strings.TrimSpace(string(text)), "\n")
			losses = append(losses, l)
		}
	}
	return losses
}

// loss is what one stream has lost. The count and the times are zero where they are not known.
type loss struct {
	stream      string
	entries, of uint64
	from, to    time.Time
}

// contents says what each stream holds, with those first that people will miss most.
var contents = []struct{ name, what, effect string }{
	{"incidents", "Incidents", ""},
	{"tokens", "Tokens", "Issue again any that is refused."},
	{"silences", "Silences", "Check the list of them."},
	{"outbox", "Messages owed and sent", "Some may be missed or repeated."},
	{"facts", "Job states, errors and commands", "Those that the engine had read still count."},
	{"snapshots", "The engine's snapshot", "Without it the engine is rebuilt."},
	{"active", "Unended jobs", "Their logs may not be followed."},
	{"jobs", "Past jobs", ""},
	{"runs", "The index of jobs", ""},
	{"recordings", "Recordings", ""},
	{"samples", "Buffered samples", ""},
}

// describe also gives the stream's place in contents.
func (l loss) describe() (line string, place int) {
	_, name, _ := strings.Cut(l.stream, streamPrefix)
	kind, _, _ := strings.Cut(name, "-")
	if !isKeyed(l.stream) {
		kind = name[strings.LastIndexByte(strings.TrimRight(name, "_0123456789"), '_')+1:]
	}
	what, effect := "Working data", ""
	for place = 0; place < len(contents); place++ {
		if c := contents[place]; strings.HasPrefix(kind, c.name) {
			what, effect = c.what, c.effect
			break
		}
	}
	amount := "some entries lost or set back"
	if l.entries > 0 {
		amount = fmt.Sprintf("at least %d of %d entries lost", l.entries, l.of)
	}
	if !l.from.IsZero() {
		const minute = "2006-01-02 15:04"
		amount += fmt.Sprintf(", stored between %s and %s UTC", l.from.UTC().Format(minute), l.to.UTC().Add(time.Minute-1).Format(minute))
	}
	return strings.TrimSpace(fmt.Sprintf("%s (%s): %s. %s", what, l.stream, amount, effect)), place
}

// report gathers the losses that one start finds.
type report struct {
	folder string
	losses []loss
}

func newReport(dir string, now time.Time) *report {
	return &report{folder: filepath.Join(dir, lossesDir, now.UTC().Format("20060102T150405.000Z"))}
}

func (r *report) add(l loss) { r.losses = append(r.losses, l) }

func (r *report) names(stream string) bool {
	return slices.ContainsFunc(r.losses, func(l loss) bool { return l.stream == stream })
}

func (r *report) write(log *zap.Logger) error {
	if len(r.losses) == 0 {
		return nil
	}
	slices.SortStableFunc(r.losses, func(a, b loss) int {
		_, first := a.describe()
		_, second := b.describe()
		return cmp.Compare(first, second)
	})
	var text []byte
	for _, l := range r.losses {
		line, _ := l.describe()
		log.Error("stored data was lost", zap.String("what", line), zap.String("report", r.folder))
		text = fmt.Appendln(text, line)
	}
	if err := os.MkdirAll(r.folder, 0o700); err != nil {
		return err
	}
	return replaceFile(filepath.Join(r.folder, reportFile), text)
}

// keep saves a reported stream's file as it was found, if there is room.
func (r *report) keep(stream, name string, content []byte) {
	if path := filepath.Join(r.folder, stream+"-"+name); r.names(stream) && os.WriteFile(path, content, 0o600) != nil {
		_ = os.Remove(path)
	}
}

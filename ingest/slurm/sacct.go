package slurm

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
)

var (
	delimiter = regexp.MustCompile(`^\w+ *([^\w ]+) *\w`)
	dashes    = regexp.MustCompile(`-+`)
	// sacctID is 7, 4_0, 4_[2-3%2] or 88+1, and a step's name after a dot.
	sacctID = regexp.MustCompile(`^(\d+)(?:([_+])(\d+|\[[^.]*))?(\..*)?$`)
)

// sacctTable reads sacct's delimited output, or its columns of fixed width.
type sacctTable struct {
	names     []string
	delimiter string
	// spans are the columns of fixed width, which the dashes under the header mark.
	spans [][]int
}

// sacctHeader returns the table that the line heads, if it does.
func sacctHeader(line string) *sacctTable {
	line = strings.ToLower(strings.TrimSpace(strings.ReplaceAll(line, `"`, "")))
	if !strings.Contains(line, "jobid") {
		return nil
	}
	table := sacctTable{names: strings.Fields(line)}
	if match := delimiter.FindStringSubmatch(line); match != nil {
		table = sacctTable{names: strings.Split(strings.ReplaceAll(line, " ", ""), match[1]), delimiter: match[1]}
	}
	if !slices.Contains(table.names, "state") || !slices.Contains(table.names, "jobid") && !slices.Contains(table.names, "jobidraw") {
		return nil
	}
	return &table
}

func isRule(line string) bool {
	return strings.HasPrefix(line, "--") && strings.Trim(line, "- \r") == ""
}

func isSacct(head []byte) bool {
	lines := bytes.SplitN(head, []byte("\n"), 12)
	for i, line := range lines[:min(len(lines), 10)] {
		if table := sacctHeader(string(line)); table != nil {
			return table.delimiter != "" || i+1 < len(lines) && isRule(string(lines[i+1]))
		}
	}
	return false
}

func (t *sacctTable) cells(row string) []string {
	// sacct quotes nothing, but a spreadsheet that saves its output does.
	if len(t.delimiter) == 1 && strings.Contains(row, `"`) {
		quoted := csv.NewReader(strings.NewReader(row))
		quoted.Comma, quoted.FieldsPerRecord = rune(t.delimiter[0]), len(t.names)
		if cells, err := quoted.Read(); err == nil {
			return cells
		}
	}
	if t.delimiter != "" {
		return strings.Split(row, t.delimiter)
	}
	cells := make([]string, len(t.spans))
	for i, span := range t.spans {
		cells[i] = strings.TrimSpace(row[min(span[0], len(row)):min(span[1], len(row))])
	}
	return cells
}

// sacctReader joins the lines of a row, which a comment or a command line may break.
type sacctReader struct {
	file    ingest.File
	table   *sacctTable
	nodes   nodeResolver
	listing scheduler.Listing
	lastJob string
	scripts scriptFinder

	partial           strings.Builder
	partialLine, seen int
}

func readSacct(r io.Reader, file ingest.File, sink ingest.Sink) (scheduler.Listing, error) {
	s := sacctReader{file: file, listing: scheduler.Listing{History: true}}
	err := ingest.Lines(r, file, sink, func(number int, line []byte) { s.line(number, string(line)) })
	s.endTable()
	return s.listing, err
}

func (s *sacctReader) line(number int, line string) {
	if table := sacctHeader(line); table != nil {
		s.endTable()
		s.table = table
		return
	}
	switch {
	case s.table == nil, s.partial.Len() == 0 && strings.Trim(line, " "+s.table.delimiter) == "":
	case s.table.delimiter == "" && isRule(line):
		s.table.spans = dashes.FindAllStringIndex(line, len(s.table.names))
	case s.table.delimiter == "":
		s.row(number, line)
	default:
		found, want := strings.Count(line, s.table.delimiter), len(s.table.names)-1
		if found >= want || s.seen+found > want || s.partial.Len() > ingest.MaxLineBytes {
			s.dropPartial()
		}
		if s.partial.Len() == 0 {
			s.partialLine = number
		}
		s.partial.WriteString(line + "\n")
		s.seen += found
		if s.seen >= want {
			s.row(s.partialLine, s.partial.String())
			s.partial.Reset()
			s.seen = 0
		}
	}
}

func (s *sacctReader) endTable() {
	s.dropPartial()
	s.scripts.markInteractive(s.listing.Jobs)
}

// dropPartial gives up on a row that has too few columns. Text with no delimiter at all, such as a prompt, is no row.
func (s *sacctReader) dropPartial() {
	if s.seen > 0 {
		s.row(s.partialLine, s.partial.String())
	}
	s.partial.Reset()
	s.seen = 0
}

func (s *sacctReader) row(number int, row string) {
	job, err := s.job(s.table.cells(row))
	if err != nil {
		job.Err = s.file.Errorf(number, "%w", err)
	}
	if err != nil || job.ID != "" {
		s.listing.Jobs = append(s.listing.Jobs, job)
	}
}

// job returns no job for a step.
func (s *sacctReader) job(cells []string) (scheduler.Job, error) {
	if len(cells) != len(s.table.names) {
		return scheduler.Job{}, errors.New("the row's columns do not match the header: if a value holds the delimiter, use sacct --delimiter or --json")
	}
	f := fields{}
	for i, name := range s.table.names {
		f[name] = cells[i]
	}
	s.mendIDs(f)
	shown := f.get("jobid", "jobidraw")
	if job, step, isStep := strings.Cut(shown, "."); isStep {
		s.scripts.addStep(job, step)
		return scheduler.Job{}, nil
	}
	s.lastJob = shown
	if err := s.table.checkWidths(f); err != nil {
		return scheduler.Job{}, err
	}
	id := sacctID.FindStringSubmatch(shown)
	if id == nil {
		return scheduler.Job{}, errors.New("the row has no job id")
	}
	r := record{accounting: true}
	r.ID, r.User, r.UID = cmp.Or(f.get("jobidraw"), shown), f.get("user"), parseUID(f.get("uid"))
	switch id[2] {
	case "_":
		r.Array, r.arrayTask = id[1], id[3]
		if !isNumber(r.arrayTask) {
			r.ID = cmp.Or(f.get("jobidraw"), r.Array)
		}
	case "+":
		r.hetJob, r.hetOffset = id[1], id[3]
	}
	s.scripts.addJob(len(s.listing.Jobs), shown, &r, f.get("submitline"))
	return f.job(r, s.file.Location(), &s.nodes)
}

// mendIDs undoes a spreadsheet's 4201.0 for job 4201. Step 0 has the same id, but follows its job and has no user or partition.
func (s *sacctReader) mendIDs(f fields) {
	_, hasUser := f["user"]
	_, hasPartition := f["partition"]
	id, pointed := strings.CutSuffix(f.get("jobid", "jobidraw"), ".0")
	if pointed && (id == s.lastJob || (hasUser || hasPartition) && f.get("user", "partition") == "") {
		return
	}
	for _, name := range []string{"jobid", "jobidraw", "uid"} {
		if whole, cut := strings.CutSuffix(f.get(name), ".0"); cut && isNumber(whole) {
			f[name] = whole
		}
	}
}

// checkWidths handles the values that sacct cut short and marked with "+": it repairs a state, refuses an id or a name, and drops the rest.
func (t *sacctTable) checkWidths(f fields) error {
	if t.delimiter != "" {
		return nil
	}
	for _, name := range t.names {
		start, cut := strings.CutSuffix(f[name], "+")
		switch {
		case !cut || name == "jobname":
		case name == "state":
			f[name] = strings.Replace(start, "OUT_OF_ME", "OUT_OF_MEMORY ", 1)
		case slices.Contains([]string{"jobid", "jobidraw", "user", "account", "nodelist"}, name):
			return errors.New("sacct cut the " + name + " column short: save it with --parsable2")
		default:
			delete(f, name)
		}
	}
	return nil
}

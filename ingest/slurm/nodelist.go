package slurm

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// Nodes implements scheduler.NodeLister. It asks scontrol for text, which every release has and which is the least to read.
func (q *Queue) Nodes(ctx context.Context) (nodes []scheduler.Node, err error) {
	var skipped ingest.Collected
	if q.rest != nil {
		err = q.rest.request(ctx, q.rest.version, "nodes", func(r io.Reader) (err error) {
			nodes, err = readNodesJSON(r, ingest.File{Name: "slurmrestd"}, &skipped)
			return err
		})
	} else {
		nodes, err = q.scontrolNodes(ctx, &skipped)
	}
	if err == nil && len(nodes) == 0 {
		err = errors.New("the controller lists none: PrivateData may hide them")
	}
	return nodes, errors.Join(append(skipped.Problems, err)...)
}

func (q *Queue) scontrolNodes(ctx context.Context, sink ingest.Sink, only ...string) (nodes []scheduler.Node, err error) {
	command, err := q.Program("scontrol", append([]string{"--all", "show", "node"}, only...)...)
	if err != nil {
		return nil, err
	}
	command.Unset = "SLURM_TIME_FORMAT"
	_, err = command.Stream(ctx, func(r io.Reader) (err error) {
		nodes, err = readScontrolNodes(r, ingest.File{Name: "scontrol", Zone: time.Local}, sink)
		return err
	})
	return nodes, err
}

var (
	scontrolNode = regexp.MustCompile(`(?m)^\s*NodeName=\S+ +(Arch|CoresPerSocket)=`)
	nodeKeyLine  = regexp.MustCompile(`^\s*[\w/:]+=`)
	signedReason = regexp.MustCompile(`^(.*?) \[([^\s\]]*)@([^\]@]+)\]`)
	// afterReason is what can follow a reason in the one-line form.
	afterReason = regexp.MustCompile(` (Comment|Extra|ReservationName|InstanceId|InstanceType|TLSCertLastRenewal|Topology)=.*`)
)

// readScontrolNodes reads scontrol show node, with or without --oneliner.
func readScontrolNodes(r io.Reader, file ingest.File, sink ingest.Sink) (nodes []scheduler.Node, err error) {
	var entry fields
	first := 0
	finish := func() {
		if entry != nil && len(nodes) <= scheduler.MaxNodes {
			nodes = append(nodes, entry.node(file).Check(file, first))
		}
	}
	err = ingest.Lines(r, file, sink, func(number int, raw []byte) {
		line := " " + strings.TrimSpace(string(raw))
		if strings.HasPrefix(line, " NodeName=") {
			finish()
			entry, first = fields{}, number
		}
		if entry == nil || entry["reason"] != "" || strings.HasPrefix(line, " Comment=") || strings.HasPrefix(line, " Extra=") {
			return // What people write comes last, and may look like any key.
		}
		line, entry["reason"], _ = strings.Cut(line, " Reason=")
		for _, key := range [...][2]string{{" NodeName=", "nodename"}, {" State=", "state"}, {" BootTime=", "boottime"}} {
			if _, value, found := strings.Cut(line, key[0]); found && entry[key[1]] == "" {
				entry[key[1]], _, _ = strings.Cut(value, " ")
			}
		}
	})
	finish()
	return bounded(nodes, file, err)
}

func bounded(nodes []scheduler.Node, file ingest.File, err error) ([]scheduler.Node, error) {
	if len(nodes) > scheduler.MaxNodes {
		return nil, file.Errorf(0, "%w", scheduler.ErrTooManyNodes)
	}
	return nodes, err
}

// node reads one node's values, as scontrol or sinfo name them.
func (f fields) node(file ingest.File) scheduler.Node {
	node := scheduler.Node{Name: strings.Clone(f.get("nodename"))}
	if signed := signedReason.FindStringSubmatch(f["reason"]); signed != nil {
		f["reason"], f["user"], f["timestamp"] = signed[1], signed[2], signed[3]
	} else if f["reason"] != "" {
		f["reason"] = afterReason.ReplaceAllString(f["reason"], "")
	}
	node.Reason = f.get("reason")
	node.By, _, _ = strings.Cut(f.get("user"), "(")
	var errs [2]error
	node.Since, errs[0] = f.time(file.Location(), "timestamp")
	node.Booted, errs[1] = f.time(file.Location(), "boottime")
	node.Err = cmp.Or(errs[:]...)
	return withState(node, f.get("state", "statecomplete"))
}

var sinfoHeading = regexp.MustCompile(`(?m)^(?:[A-Z_:/()]+ +)*(?:STATE(?:COMPLETE)? +(?:[A-Z_:/()]+ +)*(?:NODELIST|HOSTNAMES)|(?:NODELIST|HOSTNAMES) +(?:[A-Z_:/()]+ +)*STATE(?:COMPLETE)?)(?: +[A-Z_:/()]+)* *\r?$`)

func isSinfo(head []byte) bool {
	heading := sinfoHeading.Find(head[:min(len(head), 512)])
	// squeue and sacct print STATE and NODELIST too.
	return heading != nil && !strings.Contains(string(heading), "JOBID") && !jobOutputLine.Match(head)
}

var jobOutputLine = regexp.MustCompile(`(?i)\bloss\b|Traceback \(|\b(srun|slurmstepd): `)

// readSinfo reads any of sinfo's tables that has the nodes' names and states. Only a reason has spaces in it.
func readSinfo(r io.Reader, file ingest.File, sink ingest.Sink) (nodes []scheduler.Node, err error) {
	var columns []string
	err = ingest.Lines(r, file, sink, func(number int, raw []byte) {
		cells := strings.Fields(string(raw))
		if sinfoHeading.Match(raw) {
			columns = strings.Fields(strings.ToLower(string(raw)))
			return
		}
		if columns == nil || len(cells) == 0 || len(nodes) > scheduler.MaxNodes || slices.Contains(cells, "n/a") && len(cells) < len(columns) {
			return // The last is a partition with no nodes.
		}
		if at, extra := slices.Index(columns, "reason"), len(cells)-len(columns); at >= 0 && extra > 0 {
			cells = slices.Replace(cells, at, at+extra+1, strings.Join(cells[at:at+extra+1], " "))
		}
		if len(cells) != len(columns) {
			sink.Problem(file.Errorf(number, "the line has %d columns, and its heading %d", len(cells), len(columns)))
			return
		}
		row := fields{}
		for i, name := range columns {
			row[name] = cells[i]
		}
		names, err := hostlist.Expand(row.get("nodelist", "hostnames"))
		if err != nil {
			sink.Problem(file.Errorf(number, "%w", err))
		}
		node := row.node(file)
		for _, node.Name = range names {
			nodes = append(nodes, node.Check(file, number))
		}
	})
	return bounded(nodes, file, err)
}

// jsonNode is a node of slurmrestd or scontrol --json, or of sinfo --json until 22.05.
type jsonNode struct {
	Name      string
	State     words
	Flags     words `json:"state_flags"`
	Reason    string
	Changed   number `json:"reason_changed_at"`
	ChangedBy string `json:"reason_set_by_user"`
	Booted    number `json:"boot_time"`
}

// jsonRow is the nodes that one line of sinfo would show, which is what sinfo --json has since 23.02.
type jsonRow struct {
	Node   struct{ State words }
	Nodes  struct{ Nodes []string }
	Reason struct {
		Description, User string
		Time              number
	}
}

var nodesJSON = regexp.MustCompile(`"(nodes|sinfo)"\s*:\s*\[\s*\{`)

func isNodesJSON(head []byte) bool { return jsonStart.Match(head) && nodesJSON.Match(head) }

// readNodesJSON streams the list, which for a large cluster is tens of megabytes.
func readNodesJSON(r io.Reader, file ingest.File, _ ingest.Sink) (nodes []scheduler.Node, err error) {
	input := &countingReader{reader: bufio.NewReader(r), line: 1}
	d := jsonReader{Decoder: json.NewDecoder(input), input: input, file: file}
	input.skipToObject()
	var reported []struct{ Error, Description string }
	_, err = d.Token()
	for err == nil && d.More() {
		var key json.Token
		switch key, err = d.Token(); {
		case err != nil:
		case key == "nodes" || key == "sinfo":
			nodes, err = d.appendNodes(nodes, key == "sinfo")
		case key == "errors":
			err = d.Decode(&reported)
		default:
			err = d.Decode(new(json.RawMessage))
		}
	}
	if err == nil {
		_, err = d.Token()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the JSON is cut short")
	} else if err == nil && len(reported) > 0 {
		err = fmt.Errorf("the controller reports an error: %.200s (%.200s)", reported[0].Error, reported[0].Description)
	}
	if err = cmp.Or(input.err, err); err != nil {
		err = file.Errorf(d.line(), "%w", err)
	}
	return bounded(nodes, file, err)
}

func (d *jsonReader) appendNodes(nodes []scheduler.Node, rows bool) ([]scheduler.Node, error) {
	if token, err := d.Token(); err != nil || token != json.Delim('[') {
		return nodes, cmp.Or(err, errors.New("the nodes are not a list"))
	}
	for d.More() && len(nodes) <= scheduler.MaxNodes {
		d.input.unchecked = 0
		var n jsonNode
		var row jsonRow
		var err error
		if rows {
			err = d.Decode(&row)
			n = jsonNode{State: row.Node.State, Reason: row.Reason.Description, Changed: row.Reason.Time, ChangedBy: row.Reason.User}
		} else {
			err = d.Decode(&n)
			row.Nodes.Nodes = []string{n.Name}
		}
		if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !mistyped {
			return nodes, err
		}
		var node scheduler.Node
		node.Reason, node.By, node.Since, node.Booted = n.Reason, n.ChangedBy, n.Changed.time(), n.Booted.time()
		node = withState(node, strings.Join(append(n.State, n.Flags...), " "))
		node.Err = cmp.Or(wrongType(err), node.Err)
		for _, node.Name = range row.Nodes.Nodes {
			line := 0
			if node.Err != nil || node.Name == "" {
				line = d.line() // It is too costly to work out for every node.
			}
			nodes = append(nodes, node.Check(d.file, line))
		}
	}
	_, err := d.Token()
	return nodes, err
}

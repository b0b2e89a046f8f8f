package table

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

func hasLoss(names []string) bool { return slices.Contains(names, "loss") }

func read(text string) (got []string) {
	var sink ingest.Collected
	err := Read(strings.NewReader(text), ingest.File{Name: "f"}, &sink, hasLoss, func(row Row) {
		number, err := row.Number(slices.Index(row.Names, "loss"))
		if err != nil {
			got = append(got, err.Error())
			return
		}
		got = append(got, fmt.Sprint(row.Get("step"), "=", number))
	})
	for _, problem := range append(sink.Problems, err) {
		if problem != nil {
			got = append(got, problem.Error())
		}
	}
	return got
}

func TestRead(t *testing.T) {
	const clean = "1=2.314|2=2.5"
	for text, want := range map[string]string{
		"step,loss\n1,2.314\n2,2.5":                          clean,
		"sep=;\nMy run;\n\n Step ; LOSS \n1;2,314\n;\n2;2,5": clean,
		"step\tloss\t\r\n1\t2.314\t\r\n2\t2.5\t\r\n":         clean,
		"\"step\", \"loss\"\n1, \"2,314\" \n2,\"2,5\"\n":     clean,
		"step,loss\n1,2.314\nloss,step\n2.5,2\n":             clean,
		"step,loss,note\n1,2.314,\"a\n\"\"b\"\"\"\n2,2.5,\n": clean,
		"step,loss\n0,\"3\n1,2.314\n2,2.5\n":                 clean + "|f:2: a quote is not closed",
		"step,loss\n0,3,1\n1,2.314\n2,2.5\n":                 clean + "|f:2: the row has 3 cells, and the header has 2",
		"step;loss\n1;1.234,5\n2;1.000.000\n":                "1=1234.5|2=1e+06",
		"step,loss\n1,\"1,234\"\n2,0.5\n":                    "1=1234|2=0.5",
		"step;loss\n1;1,234\n":                               `loss: "1,234" is ambiguous: its mark may be a decimal or a thousands separator`,
		"step,loss\n1,\n2,1.2.3\n3,nan\n":                    `the cell is empty|loss: "1.2.3" is not a number|3=NaN`,
		"step,loss\r1,2.314\r2,2.5\r":                        clean,
		"step,loss\n1,−2.5":                                  "1=-2.5",
		"a,b\n1,2\n":                                         "f: no header row was found",
	} {
		if got := strings.Join(read(text), "|"); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add("title\nstep;loss\n1;\"2,5\n2;3\"\n")
	f.Fuzz(func(t *testing.T, text string) {
		if got := read(text); Recognise([]byte(text), hasLoss) && slices.Contains(got, "f: no header row was found") {
			t.Errorf("the header was recognised and not read")
		}
	})
}

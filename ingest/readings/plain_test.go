package readings_test

import (
	"io"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
)

func TestPlainText(t *testing.T) {
	const times = 3000 // Enough for each sequence to lie across the end of a buffer.
	var got []byte
	format := readings.Plain(ingest.Format{Read: func(r io.Reader, _ ingest.File, _ ingest.Sink) (err error) {
		got, err = io.ReadAll(r)
		return err
	}})
	text := strings.Repeat("NVRM:\u00a0\x1b[01;31m\x1b[KXid\x1b[m 71°\ra\r\n", times)
	if err := format.Read(strings.NewReader(text), ingest.File{}, nil); err != nil || string(got) != strings.Repeat("NVRM: Xid 71°\na\r\n", times) {
		t.Errorf("got %.60q, %v", got, err)
	}
}

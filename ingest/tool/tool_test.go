package tool

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

func TestAFailureCarriesTheProgramsComplaint(t *testing.T) {
	t.Setenv("SQUEUE_USERS", "u1")
	stdout, _, err := Command{Path: "sh", Args: []string{"-c", `echo "[$SQUEUE_USERS]"; echo no daemon >&2; exit 3`}, Unset: "SQUEUE_"}.Output(t.Context())
	if string(stdout) != "[]\n" || err == nil || !strings.Contains(err.Error(), "exit status 3: no daemon") {
		t.Errorf("got %q, %v", stdout, err)
	}
}

func TestAProgramThatHangsIsEnded(t *testing.T) {
	_, _, err := Command{Path: "sleep", Args: []string{"600"}, Timeout: 10 * time.Millisecond}.Output(t.Context())
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAProgramThatNobodyNamedCanBeAbsent(t *testing.T) {
	_, unnamed := Find("", "no-such-program", t.TempDir())
	_, named := Find("/no/such/program", "sh")
	if !errors.Is(unnamed, ingest.ErrAbsent) || named == nil || errors.Is(named, ingest.ErrAbsent) {
		t.Errorf("got %v and %v", unnamed, named)
	}
}

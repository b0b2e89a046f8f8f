package wrap

import (
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestAlertStartsOnALineOfItsOwn(t *testing.T) {
	for printed, want := range map[string]string{``: "", `done\n`: "done\n", `\r 40%%`: "\r 40%\n"} {
		o, _, stderr := shell(t, "", `printf '`+printed+`' >&2; printf 'elsewhere'`)
		o.Finished = true
		_, err := Run(t.Context(), o)
		apitest.Must(t, err)
		if before, alert, found := strings.Cut(stderr.String(), "jobwatch: ["); !found || before != want || strings.Contains(alert, "\r") {
			t.Errorf("after %s the file holds %q", printed, stderr)
		}
	}
}

func TestNoProgressIsSaidOnceAndOnlyOfALongCommand(t *testing.T) {
	for script, want := range map[string]string{
		`printf loading >&2; sleep 5`:                                   "loading\n" + noProgressHint + "\n",
		`for i in 1 2 3 4 5; do echo "step $i loss 2.5"; sleep 1; done`: "",
		`echo short`: "",
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			o, _, stderr := shell(t, "", script)
			o.hintAfter = 2 * time.Second
			_, err := Run(t.Context(), o)
			apitest.Must(t, err)
			if stderr.String() != want {
				t.Errorf("got %q, want %q", stderr, want)
			}
		})
	}
}

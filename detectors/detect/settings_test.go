package detect

import "testing"

func TestANodePatternMayBeAHostList(t *testing.T) {
	for pattern, want := range map[NodePattern]bool{"gpu*": true, "gpu[01-04]": true, "gpu01,gpu03": true, "gpu0[23]": true, "gpu[04-09]": false, "gpu0[!3]": false} {
		if got := pattern.Matches(&Node{Name: "gpu03"}); got != want {
			t.Errorf("%s: got %v", pattern, got)
		}
	}
}

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestReplayIsTheSameWithALineFromTheFuture(t *testing.T) {
	stamp := func(second int) time.Time { return time.Unix(1778486400+int64(second), 0).UTC() }
	// Each file's job hangs or blows up after 600 s. ahead is added to one line's time.
	for name, line := range map[string]func(second, ahead int) string{
		"steps.jsonl": func(second, ahead int) string {
			lines := fmt.Sprintf(`{"type":"heartbeat","job":"1","time":%q}`, stamp(second).Format(time.RFC3339))
			if second < 600 {
				lines += fmt.Sprintf("\n"+`{"type":"step","job":"1","step":%d,"time":%q}`, second/5, stamp(second+ahead).Format(time.RFC3339))
			}
			return lines
		},
		"train.log": func(second, ahead int) string {
			return fmt.Sprintf("%s step %d loss %s", stamp(second+ahead).Format(time.DateTime), second/5, []string{"2.5", "nan"}[second/600])
		},
	} {
		replay := func(at, ahead int) (found, warnings string) {
			var file, out, problems strings.Builder
			for second := 5; second < 900; second += 5 {
				fmt.Fprintln(&file, line(second, map[int]int{at: ahead}[second]))
			}
			path := filepath.Join(t.TempDir(), name)
			if err := os.WriteFile(path, []byte(file.String()), 0o600); err != nil {
				t.Fatal(err)
			}
			if status := execute(t.Context(), []string{"replay", path}, nil, &out, &problems); status != 0 {
				t.Fatalf("%s: status %d: %s", name, status, problems.String())
			}
			found, _, _ = strings.Cut(out.String(), "Its longest normal gap") // A step is missing.
			return found, problems.String()
		}
		want, _ := replay(0, 0)
		for _, at := range []int{5, 300} {
			for _, ahead := range []int{3600, 86400, 365 * 86400} {
				if got, warnings := replay(at, ahead); got != want || !strings.Contains(want, "critical") || strings.Count(warnings, "in the future") != 1 {
					t.Errorf("%s, %d s ahead at %d: got\n%s%swant\n%s", name, ahead, at, got, warnings, want)
				}
			}
		}
	}
}

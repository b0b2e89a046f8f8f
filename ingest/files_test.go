package ingest

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
)

func TestLinesSkipsAnEnormousLineAndReadsItsNeighbours(t *testing.T) {
	long := strings.Repeat("x", 100<<10)
	var sink Collected
	var got []string
	input := "a\r\n" + strings.Repeat("y", 3*MaxLineBytes) + "\n" + long + "\nlast"
	err := Lines(strings.NewReader(input), File{Name: "f"}, &sink, func(n int, line []byte) { got = append(got, fmt.Sprint(n, " ", string(line))) })
	if err != nil || !slices.Equal(got, []string{"1 a", "3 " + long, "4 last"}) {
		t.Errorf("got %.40q, %v", got, err)
	}
	if len(sink.Problems) != 1 || !strings.HasPrefix(sink.Problems[0].Error(), "f:2: ") {
		t.Errorf("the problems are %v", sink.Problems)
	}
}

func TestDecodeReadsWhatWindowsSaves(t *testing.T) {
	for saved, want := range map[string]string{"\xef\xbb\xbfab": "ab", "\xff\xfea\x00b\x00": "ab", "\xfe\xff\x00a\x00b": "ab", "a\x80b": "a\x80b"} {
		if got, err := io.ReadAll(Decode(strings.NewReader(saved))); string(got) != want || err != nil {
			t.Errorf("%q reads as %q, %v", saved, got, err)
		}
	}
}

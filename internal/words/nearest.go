package words

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the known name, of at least one, that a written one was most probably meant to be.
// It favours one that was shortened or lengthened, such as "influx" for "influxdb".
func Nearest[T ~string](written T, known []T) T {
	word := strings.ToLower(string(written[:min(len(written), 80)]))
	distance := func(name T) int {
		edits := levenshtein.ComputeDistance(word, string(name))
		if strings.Contains(string(name), word) || strings.Contains(word, string(name)) {
			return edits
		}
		return 3 * edits
	}
	return slices.MinFunc(known, func(a, b T) int { return distance(a) - distance(b) })
}

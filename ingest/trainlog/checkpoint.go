package trainlog

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The signs of a checkpoint that is being saved, of one that is whole, and of a resume.
var (
	savingSigns = []string{"aving ", "riting "}
	savedSigns  = []string{"aved ", "aved:", "written to"}
	resumeSigns = []string{"esuming ", "esumed ", "estoring states", "Continuing training from"}
)

// checkpoint is a path that no event has carried yet.
type checkpoint struct {
	path string
	// whole says that the save is known to have ended.
	whole bool
}

// attach gives the event the path, once the save has ended or the job has gone on from it.
func (c *checkpoint) attach(e *event.Event) {
	if c.whole || e.Type == event.TypeStep || e.Phase == event.PhaseTrain || e.Phase == event.PhaseDone {
		e.Checkpoint, *c = c.path, checkpoint{}
	}
}

var (
	checkpointPhrases = anyOf("checkpoint", "ckpt", "weights", "snapshot")
	// checkpointWords count only as whole words, which is slow to check.
	checkpointWords, wholeCheckpointWord = anyOf("model", "state", ".pt"), regexp.MustCompile(`\b(model|states?)\b|\.pth?\b`)
	weightsFile                          = regexp.MustCompile(`.\.(pth?|ckpt|safetensors|h5|hdf5|keras|bin|pkl|tar|cpt|chk|npz|zip|pdparams)$`)
	otherFile                            = regexp.MustCompile(`\.[A-Za-z]{2,5}(:\d+)?$|^[\d/.]*$|://`)
)

func (l *Log) takeCheckpoint(text []byte) {
	resumes, saved := holds(text, resumeSigns), holds(text, savedSigns)
	if !resumes && !saved && !holds(text, savingSigns) {
		return
	}
	l.resuming = l.resuming || resumes
	if lower := bytes.ToLower(text); !checkpointPhrases.in(lower) && (!checkpointWords.in(lower) || !wholeCheckpointWord.Match(lower)) {
		return
	}
	words := strings.FieldsFunc(strings.ToValidUTF8(string(text), ""), func(c rune) bool {
		return unicode.IsSpace(c) || unicode.IsControl(c) || strings.ContainsRune("'\"`()[],", c)
	})
	for _, word := range slices.Backward(words) {
		word = strings.TrimRight(word, ".:;!")
		if weightsFile.MatchString(word) || strings.Contains(word, "/") && !otherFile.MatchString(word) {
			// The step that is held back came before the save, and does not show that it ended.
			l.series.releaseBar()
			l.checkpoint = checkpoint{word, resumes || saved}
			return
		}
	}
}

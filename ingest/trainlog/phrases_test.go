package trainlog

import (
	"testing"

	"pgregory.net/rapid"
)

func TestAPhraseSetAgreesWithPlainSearch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		phrases := rapid.SliceOfN(rapid.StringMatching(`[abé]{3,5}`), 0, 8).Draw(t, "phrases")
		text := []byte(rapid.StringMatching(`[abé ]{0,20}`).Draw(t, "text"))
		if got, want := anyOf(phrases...).in(text), containsAny(text, phrases...); got != want {
			t.Fatalf("got %t, want %t", got, want)
		}
	})
}

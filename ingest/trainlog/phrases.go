package trainlog

import "bytes"

// phraseSet looks for many phrases in one pass, which matters for the lines that hold none of them.
type phraseSet struct {
	// byStart files each phrase under the hash of its first startBytes bytes.
	byStart [1 << startBits]uint8
	groups  [][][]byte
}

const startBytes, startBits = 3, 12

// roll adds a byte to a hash, and drops the one that came startBytes before it.
func roll(hash uint, c byte) uint { return (hash<<(startBits/startBytes) ^ uint(c)) % (1 << startBits) }

// anyOf takes up to 255 phrases, none shorter than startBytes.
func anyOf(phrases ...string) *phraseSet {
	s := &phraseSet{groups: [][][]byte{nil}}
	for _, phrase := range phrases {
		var hash uint
		for _, c := range []byte(phrase[:startBytes]) {
			hash = roll(hash, c)
		}
		if s.byStart[hash] == 0 {
			s.byStart[hash], s.groups = uint8(len(s.groups)), append(s.groups, nil)
		}
		s.groups[s.byStart[hash]] = append(s.groups[s.byStart[hash]], []byte(phrase))
	}
	return s
}

func (s *phraseSet) in(text []byte) bool {
	var hash uint
	for i, c := range text {
		if hash = roll(hash, c); s.byStart[hash] == 0 || i+1 < startBytes {
			continue
		}
		for _, phrase := range s.groups[s.byStart[hash]] {
			if bytes.HasPrefix(text[i+1-startBytes:], phrase) {
				return true
			}
		}
	}
	return false
}

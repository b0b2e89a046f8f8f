package trainlog

import "bytes"

// phraseSet looks for many phrases in one pass, which matters for the lines that hold none of them.
type phraseSet struct {
	// byStart files each phrase under the hash of its first startBytes bytes.
	byStart [1 << startBits]uint8
	groups  [][][]byte
}

const startBytes, startBits = 3, 15

// startHash mixes the last startBytes bytes of a window. The multiplier's low zeros drop the byte before them.
func startHash(window uint32) uint32 { return window * 0x9E377900 >> (32 - startBits) }

// anyOf takes phrases with up to 255 different starts, none shorter than startBytes.
func anyOf(phrases ...string) *phraseSet {
	s := &phraseSet{groups: [][][]byte{nil}}
	for _, phrase := range phrases {
		hash := startHash(uint32(phrase[0])<<16 | uint32(phrase[1])<<8 | uint32(phrase[2]))
		if s.byStart[hash] == 0 {
			if len(s.groups) > 255 {
				panic("too many phrases in one set")
			}
			s.byStart[hash], s.groups = uint8(len(s.groups)), append(s.groups, nil)
		}
		s.groups[s.byStart[hash]] = append(s.groups[s.byStart[hash]], []byte(phrase))
	}
	return s
}

func (s *phraseSet) in(text []byte) bool {
	phrase, _ := s.first(text)
	return phrase != nil
}

// first returns the earliest phrase in the text, and where it starts.
func (s *phraseSet) first(text []byte) (phrase []byte, start int) {
	var window uint32
	for i, c := range text {
		window = window<<8 | uint32(c)
		group := s.byStart[startHash(window)]
		if group == 0 || i+1 < startBytes {
			continue
		}
		for _, phrase := range s.groups[group] {
			if bytes.HasPrefix(text[i+1-startBytes:], phrase) {
				return phrase, i + 1 - startBytes
			}
		}
	}
	return nil, 0
}

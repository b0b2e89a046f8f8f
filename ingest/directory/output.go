package directory

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/mail"
	"regexp"
	"strings"
	"unicode"
)

var (
	entryStart = regexp.MustCompile(`(?im)^dn:`)
	comment    = regexp.MustCompile(`(?m)^#.*(\n .*)*`)
)

// readAddress returns the first address in a command's output, or none. Later ones are usually aliases of the same mailbox.
func readAddress(output, attribute string) (string, error) {
	output = strings.ReplaceAll(strings.TrimPrefix(output, "\ufeff"), "\r\n", "\n")
	output = comment.ReplaceAllString(output, "")
	switch len(entryStart.FindAllStringIndex(output, 2)) {
	case 0:
		return firstAddress(strings.ReplaceAll(output, "=", " ")), nil
	case 1:
		return readEntry(output, attribute)
	}
	// Either could be a stranger.
	return "", errors.New("more than one entry matches")
}

// readEntry reads LDIF, as RFC 2849 has it.
func readEntry(ldif, attribute string) (string, error) {
	var problem error
	for line := range strings.Lines(strings.ReplaceAll(ldif, "\n ", "")) {
		description, value, _ := strings.Cut(line, ":")
		if name, _, _ := strings.Cut(description, ";"); !strings.EqualFold(name, attribute) {
			continue
		}
		if encoded, ok := strings.CutPrefix(value, ":"); ok {
			decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
			if err != nil {
				return "", fmt.Errorf("its %s is not valid base64: %w", attribute, err)
			}
			value = string(decoded)
		}
		if address := firstAddress(value); address != "" {
			return address, nil
		}
		problem = fmt.Errorf("its %s, %.80q, is not a mail address", attribute, strings.TrimSpace(value))
	}
	return "", problem
}

// firstAddress also finds one among other words, as in "Name <address>" or a line of getent passwd.
func firstAddress(text string) string {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;:<>"|()[]`, r) }) {
		word = strings.Trim(word, "'") // One inside it is part of a name.
		if !strings.Contains(word, "@") || len(word) > 254 {
			continue
		}
		if parsed, err := mail.ParseAddress(word); err == nil && parsed.Address == word {
			return word
		}
	}
	return ""
}

package lab

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Mailpit is a real SMTP server that keeps what it is sent.
type Mailpit struct {
	// SMTP is the value for email.smtp, and URL the base of Mailpit's own pages and API.
	SMTP, URL string
}

// Mail is a message as Mailpit decoded it.
type Mail struct {
	ID, MessageID, Subject, Text, HTML string
	To                                 []struct{ Address string }
	Inline                             []struct{ ContentID, ContentType string }
	Header                             map[string][]string
}

// StartMailpit runs Mailpit on loopback until the test ends.
func StartMailpit(t testing.TB) *Mailpit {
	t.Helper()
	program := filepath.Join(os.Getenv("JOBWATCH_LAB"), "tools", "bin", "mailpit")
	if _, err := os.Stat(program); err != nil {
		program = "mailpit"
	}
	smtp, web := FreeAddress(t), FreeAddress(t)
	m := &Mailpit{SMTP: "smtp://" + smtp, URL: "http://" + web}
	StartDaemon(t, m.URL+"/readyz", program, "--disable-version-check", "--smtp-disable-rdns", "--max", "0",
		"--smtp", smtp, "--listen", web, "--database", filepath.Join(t.TempDir(), "mail.db"))
	Await(t, "Mailpit's SMTP port", func() bool {
		conn, err := net.Dial("tcp", smtp)
		return err == nil && conn.Close() == nil
	})
	return m
}

// Mails lists every message, oldest first.
func (m *Mailpit) Mails(t testing.TB) []Mail {
	t.Helper()
	var list struct{ Messages []struct{ ID string } }
	GetJSON(t, m.URL+"/api/v1/messages?limit=10000", &list)
	mails := make([]Mail, len(list.Messages))
	for i, summary := range list.Messages {
		GetJSON(t, m.URL+"/api/v1/message/"+summary.ID, &mails[i])
		GetJSON(t, m.URL+"/api/v1/message/"+summary.ID+"/headers", &mails[i].Header)
	}
	slices.Reverse(mails)
	return mails
}

// MailsTo lists the messages to one address, oldest first.
func (m *Mailpit) MailsTo(t testing.TB, address string) []Mail {
	t.Helper()
	return slices.DeleteFunc(m.Mails(t), func(mail Mail) bool {
		return len(mail.To) == 0 || !strings.EqualFold(mail.To[0].Address, address)
	})
}

// FreeAddress is a loopback address on which nothing listens just now.
func FreeAddress(t testing.TB) string {
	t.Helper()
	// These lie above the kernel's ephemeral ports, of which another process may take any before a program has started.
	const first, count = 61000, 4500
	for range 100 {
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", first+rand.IntN(count))); err == nil {
			listener.Close()
			return listener.Addr().String()
		}
	}
	t.Fatal("found no free port")
	return ""
}

// StartDaemon runs a program until the test ends, and waits for readyURL to answer 200.
func StartDaemon(t testing.TB, readyURL, program string, args ...string) {
	t.Helper()
	var log strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdout, cmd.Stderr = &log, &log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Wait() // It was killed when the test's context ended.
		if t.Failed() {
			t.Logf("%s said:\n%s", program, &log)
		}
	})
	Await(t, program+" to be ready", func() bool {
		response, err := http.Get(readyURL)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
}

// GetJSON decodes the answer to a GET.
func GetJSON(t testing.TB, url string, into any) {
	t.Helper()
	response, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(into); err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("GET %s: %s: %v", url, response.Status, err)
	}
}

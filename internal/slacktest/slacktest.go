// Package slacktest is a stand-in for the parts of Slack that jobwatch uses, with their documented limits and errors.
package slacktest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Token is the only one that the server accepts.
const Token = "xoxb-slacktest"

// Message is a post, as its latest edit left it.
type Message struct {
	// To is the channel's name as it was first given or, for a direct message, the person's mail address.
	To string
	// Channel is the conversation's id, and ThreadTS is set on a reply.
	Channel, TS, ThreadTS string
	// Blocks is their JSON.
	Text, Blocks string
	Broadcast    bool
	Edits        int
	Posted       time.Time
}

// File is an upload that was shared.
type File struct {
	Channel, ThreadTS string
	Content           []byte
}

// Fault is a way for a call to fail. The zero value is none.
type Fault struct {
	// Error is answered with HTTP 200 and "ok": false, unless Status is set.
	Error      string
	Status     int
	RetryAfter time.Duration
}

// Server is a Slack workspace in which every channel exists.
type Server struct {
	// URL is the value for slack.api_url, and TokenFile that for slack.token_file.
	URL, TokenFile string
	// WebhookURL is an incoming webhook that posts to #webhook.
	WebhookURL string

	base     string
	mu       sync.Mutex
	messages []Message
	uploads  map[string][]byte
	files    []File
	// conversations and users map an id to a name or mail address.
	conversations, users map[string]string
	faults               map[string][]Fault
	chaos                func(method string) Fault
	calls                map[string]int
}

// New starts a server that stops with the test.
func New(t testing.TB) *Server {
	t.Helper()
	s := &Server{
		TokenFile: filepath.Join(t.TempDir(), "slack.token"), uploads: map[string][]byte{}, conversations: map[string]string{},
		users: map[string]string{}, faults: map[string][]Fault{}, calls: map[string]int{},
	}
	if err := os.WriteFile(s.TokenFile, []byte(Token+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/api/{method}", s.serveMethod)
	mux.HandleFunc("POST /upload/{id}", s.serveUpload)
	mux.HandleFunc("POST /services/hook", s.serveWebhook)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.base, s.URL, s.WebhookURL = server.URL, server.URL+"/api/", server.URL+"/services/hook"
	return s
}

// AddUser lets a person be found by their mail address.
func (s *Server) AddUser(address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users["U"+strconv.Itoa(1000+len(s.users))] = address
}

// Fail makes a method's next calls fail, one for each fault. The incoming webhook's method is "webhook".
func (s *Server) Fail(method string, faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[method] = append(s.faults[method], faults...)
}

// Chaos lets decide fail any call, until it is replaced or set to nil.
func (s *Server) Chaos(decide func(method string) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chaos = decide
}

// Messages lists every post and reply, oldest first.
func (s *Server) Messages() []Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.messages)
}

// MessagesTo lists those in one channel, or those to one mail address.
func (s *Server) MessagesTo(to string) []Message {
	return slices.DeleteFunc(s.Messages(), func(m Message) bool { return !sameName(m.To, to) })
}

// Files lists the shared uploads.
func (s *Server) Files() []File {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.files)
}

// Calls counts the requests for a method, failed ones included.
func (s *Server) Calls(method string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[method]
}

func sameName(a, b string) bool { return strings.TrimPrefix(a, "#") == strings.TrimPrefix(b, "#") }

// injectFault counts a call, and answers it if a fault is due.
func (s *Server) injectFault(w http.ResponseWriter, method string) bool {
	s.calls[method]++
	var fault Fault
	if queued := s.faults[method]; len(queued) > 0 {
		fault, s.faults[method] = queued[0], queued[1:]
	} else if s.chaos != nil {
		fault = s.chaos(method)
	}
	switch {
	case fault.RetryAfter > 0:
		w.Header().Set("Retry-After", strconv.Itoa(int(fault.RetryAfter.Seconds())))
		answer(w, http.StatusTooManyRequests, refusal("ratelimited"))
	case fault.Status != 0:
		http.Error(w, fault.Error, fault.Status)
	case fault.Error != "":
		answer(w, http.StatusOK, refusal(fault.Error))
	}
	return fault != Fault{}
}

func (s *Server) serveUpload(w http.ResponseWriter, r *http.Request) {
	file, _, err := r.FormFile("file")
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	defer file.Close()
	content, _ := io.ReadAll(file)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uploads[r.PathValue("id")] = content
}

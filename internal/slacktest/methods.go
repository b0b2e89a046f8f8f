package slacktest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

type reply map[string]any

func refusal(code string) reply { return reply{"ok": false, "error": code} }

func answer(w http.ResponseWriter, status int, r reply) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.Header().Set("X-OAuth-Scopes", "chat:write,users:read,users:read.email,files:write")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(r)
}

func (s *Server) serveMethod(w http.ResponseWriter, r *http.Request) {
	token := cmp.Or(r.FormValue("token"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	s.mu.Lock()
	defer s.mu.Unlock()
	method := r.PathValue("method")
	failed := s.injectFault(w, method)
	switch {
	case failed:
	case token == "":
		answer(w, http.StatusOK, refusal("not_authed"))
	case token != Token:
		answer(w, http.StatusOK, refusal("invalid_auth"))
	default:
		answer(w, http.StatusOK, s.call(method, r.FormValue))
	}
}

func (s *Server) call(method string, arg func(string) string) reply {
	switch method {
	case "auth.test":
		return reply{"ok": true, "team": "Test", "user": "jobwatch", "team_id": "T1000", "user_id": "U0", "bot_id": "B0"}
	case "chat.postMessage":
		return s.post(Message{
			To: arg("channel"), ThreadTS: arg("thread_ts"), Text: arg("text"), Blocks: arg("blocks"), Broadcast: arg("reply_broadcast") == "true",
		})
	case "chat.update":
		return s.update(arg("channel"), arg("ts"), arg("text"), arg("blocks"))
	case "users.lookupByEmail":
		for id, address := range s.users {
			if strings.EqualFold(address, arg("email")) {
				return reply{"ok": true, "user": reply{"id": id}}
			}
		}
		return refusal("users_not_found")
	case "files.getUploadURLExternal":
		id := fmt.Sprint("F", s.calls[method])
		return reply{"ok": true, "file_id": id, "upload_url": s.base + "/upload/" + id}
	case "files.completeUploadExternal":
		var files []struct{ ID string }
		if json.Unmarshal([]byte(arg("files")), &files) != nil || len(files) != 1 || s.uploads[files[0].ID] == nil {
			return refusal("file_not_found")
		}
		if s.conversations[arg("channel_id")] == "" {
			return refusal("channel_not_found")
		}
		s.files = append(s.files, File{arg("channel_id"), arg("thread_ts"), s.uploads[files[0].ID]})
		return reply{"ok": true, "files": []reply{{"id": files[0].ID}}}
	}
	return refusal("unknown_method")
}

// conversation finds or opens the one for a channel's name, a conversation's id or a user's id.
func (s *Server) conversation(to string) (id, name string) {
	if name := s.conversations[to]; name != "" {
		return to, name
	}
	prefix, name := "C", to
	if address := s.users[to]; address != "" {
		prefix, name = "D", address
	}
	for id, known := range s.conversations {
		if sameName(known, name) {
			return id, known
		}
	}
	id = fmt.Sprint(prefix, 1000+len(s.conversations))
	s.conversations[id] = name
	return id, name
}

func (s *Server) post(m Message) reply {
	if m.To == "" || strings.Contains(m.To, "@") {
		return refusal("channel_not_found")
	}
	m.Channel, m.To = s.conversation(m.To)
	if code := checkContent(m.Text, m.Blocks); code != "" {
		return refusal(code)
	}
	m.TS, m.Posted = fmt.Sprintf("1700000000.%06d", 100*(len(s.messages)+1)), time.Now()
	s.messages = append(s.messages, m)
	return reply{"ok": true, "channel": m.Channel, "ts": m.TS}
}

// update takes only a conversation's id. Text without blocks removes the old blocks.
func (s *Server) update(channel, ts, text, blocks string) reply {
	i := slices.IndexFunc(s.messages, func(m Message) bool { return m.Channel == channel && m.TS == ts })
	switch code := checkContent(text, blocks); {
	case s.conversations[channel] == "":
		return refusal("channel_not_found")
	case i < 0:
		return refusal("message_not_found")
	case utf8.RuneCountInString(text) > 4000:
		return refusal("msg_too_long")
	case code != "":
		return refusal(code)
	}
	m := &s.messages[i]
	m.Text, m.Blocks, m.Edits = text, blocks, m.Edits+1
	return reply{"ok": true, "channel": channel, "ts": ts, "text": text}
}

func (s *Server) serveWebhook(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Text   string
		Blocks json.RawMessage
	}
	err := json.NewDecoder(r.Body).Decode(&body)
	s.mu.Lock()
	defer s.mu.Unlock()
	failed := s.injectFault(w, "webhook")
	if failed {
		return
	}
	if err != nil {
		http.Error(w, "invalid_payload", http.StatusBadRequest)
	} else if code := s.post(Message{To: "#webhook", Text: body.Text, Blocks: string(body.Blocks)})["error"]; code != nil {
		http.Error(w, fmt.Sprint(code), http.StatusBadRequest)
	} else {
		_, _ = io.WriteString(w, "ok")
	}
}

type textObject struct{ Text string }

func (t textObject) over(limit int) bool {
	return t.Text == "" || utf8.RuneCountInString(t.Text) > limit
}

// checkContent returns the error that Slack gives for a message, if any.
func checkContent(text, blocksJSON string) string {
	var blocks []struct {
		Type             string
		Text             *textObject
		Fields, Elements []textObject
	}
	switch {
	case text == "" && blocksJSON == "":
		return "no_text"
	case blocksJSON != "" && json.Unmarshal([]byte(blocksJSON), &blocks) != nil:
		return "invalid_blocks_format"
	case len(blocks) > 50:
		return "invalid_blocks"
	}
	total := 0
	for _, b := range blocks {
		limit := map[string]int{"section": 3000, "header": 150}[b.Type]
		parts := slices.Concat(b.Fields, b.Elements)
		if b.Text != nil {
			parts = append(parts, *b.Text)
		}
		if len(parts) == 0 && b.Type != "divider" || b.Text != nil && b.Text.over(limit) || len(b.Fields) > 10 || len(b.Elements) > 10 ||
			slices.ContainsFunc(b.Fields, func(f textObject) bool { return f.over(2000) }) {
			return "invalid_blocks"
		}
		for _, part := range parts {
			total += utf8.RuneCountInString(part.Text)
		}
	}
	if total > 13000 {
		return "msg_blocks_too_long"
	}
	return ""
}

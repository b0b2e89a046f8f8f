// Package web tests the pages in a real Chromium, against the real binary and a real mail server.
package web

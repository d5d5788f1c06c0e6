// Package testsmtp is a mail server on loopback for tests.
package testsmtp

import (
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/mail"
	"slices"
	"sync"
	"testing"

	"github.com/emersion/go-smtp"
	"github.com/stretchr/testify/require"
)

// A Hook runs before the answer to MAIL, to RCPT and to the end of DATA, and for
// RSET after a message was answered. to is the latest recipient. An error is the
// answer. A hook may close conn instead, and a message is then kept without one.
type Hook func(command, to string, conn net.Conn) error

// A Server keeps the messages that it is given.
type Server struct {
	Addr     string // host:port
	Security Security
	Trust    *tls.Config // for a client that accepts the server's certificate

	hook     Hook
	mu       sync.Mutex
	messages []*mail.Message
}

// Start serves in plain text until the test ends. hook may be nil.
func Start(t testing.TB, hook Hook) *Server {
	t.Helper()
	return StartWith(t, Plain, hook)
}

// StartWith is Start with a choice of encryption.
func StartWith(t testing.TB, security Security, hook Hook) *Server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	if hook == nil {
		hook = func(string, string, net.Conn) error { return nil }
	}
	s := &Server{Addr: listener.Addr().String(), Security: security, hook: hook}
	server := smtp.NewServer(smtp.BackendFunc(func(c *smtp.Conn) (smtp.Session, error) {
		return &session{server: s, conn: c.Conn(), admitted: security == Plain}, nil
	}))
	if security != Plain {
		server.TLSConfig, s.Trust = selfSigned(t)
	}
	if security == ImplicitTLS {
		listener = tls.NewListener(listener, server.TLSConfig)
	}
	server.ErrorLog = log.New(io.Discard, "", 0)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		server.Close()
		listener.Close()
	})
	return s
}

// Messages returns the messages that have been kept.
func (s *Server) Messages() []*mail.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.messages)
}

type session struct {
	server   *Server
	conn     net.Conn
	to       string
	admitted bool
}

func (s *session) Mail(string, *smtp.MailOptions) error {
	if !s.admitted {
		return smtp.ErrAuthRequired
	}
	return s.server.hook("MAIL", "", s.conn)
}

func (s *session) Rcpt(to string, _ *smtp.RcptOptions) error {
	s.to = to
	return s.server.hook("RCPT", to, s.conn)
}

func (s *session) Data(r io.Reader) error {
	text, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	msg, err := mail.ReadMessage(bytes.NewReader(text))
	if err != nil {
		return err
	}
	// Held across the hook, so that a client it hangs up on finds the message there.
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	if err := s.server.hook("DATA", s.to, s.conn); err != nil {
		return err
	}
	s.server.messages = append(s.server.messages, msg)
	return nil
}

func (s *session) Reset() { _ = s.server.hook("RSET", s.to, s.conn) }

func (s *session) Logout() error { return nil }
